"""Installs, upgrades and removes other people's providers, from the releases that clusterctl uses."""
