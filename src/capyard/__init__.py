"""Kubernetes Cluster API in Python."""

__version__ = "0.3.0"
