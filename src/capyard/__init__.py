"""Kubernetes Cluster API in Python."""

__version__ = "0.2.0"
