"""The embedded management plane: binaries, certificates and supervision."""
