"""Packages from Debian's archive, on any distribution and without root."""
