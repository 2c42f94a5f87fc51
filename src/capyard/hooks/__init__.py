"""Calls runtime extensions for the controllers. `capyard.extensions` is the other side, for writing one."""
