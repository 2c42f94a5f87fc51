"""The provider API, and the providers built on it."""
