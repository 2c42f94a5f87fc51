"""Cluster API's kinds: models, CRDs, defaults and validation."""
