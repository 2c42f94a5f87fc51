"""Runs pure decisions: gives them a view, and performs their steps."""
