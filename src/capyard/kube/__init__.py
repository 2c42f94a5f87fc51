"""Talking to Kubernetes. Nothing here knows Cluster API."""
