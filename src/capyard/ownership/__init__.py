"""Who owns what: one table, and the graph computed from it."""
