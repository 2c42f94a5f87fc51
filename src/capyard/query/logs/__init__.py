"""Reads logs: a Machine's, from its provider or its Node, and those of controllers that run in Pods."""
