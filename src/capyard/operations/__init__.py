"""What the commands do to a management cluster, apart from how they print it."""
