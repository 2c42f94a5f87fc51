"""The node image: one Debian root for all machines, and a layer for each Kubernetes version."""
