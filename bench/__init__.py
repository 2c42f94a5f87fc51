"""Benchmarks, each on a fresh temporary plane. `make bench` runs them."""
