"""The SSH provider: a pool of the user's own Linux servers."""
