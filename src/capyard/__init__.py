"""Kubernetes Cluster API in Python."""

__version__ = "0.3.0"

CLUSTER_API_VERSION = "v1.14"
"""The upstream release whose API and behaviour capyard has."""
