"""A simulated cluster's API over TLS, for capyard's controllers and for kubectl."""
