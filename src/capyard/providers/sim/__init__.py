"""Sim: simulated hosts that boot from real bootstrap data and serve a small Kubernetes API."""
