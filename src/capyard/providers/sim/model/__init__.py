"""A workload cluster as a pure model: no I/O, no randomness, and only the time that it is told."""
