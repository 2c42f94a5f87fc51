"""A Cluster's topology: makes its objects from its class, keeps them so, and upgrades them in order.

It has no controller of its own, and is decided as part of its Cluster.
"""
