"""The decisions: one pure function for each kind."""
