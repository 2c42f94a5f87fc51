"""What a ClusterClass means: its variables, patches and rules, and the objects that a Cluster's topology gives."""
