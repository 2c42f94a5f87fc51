"""Keeps Cluster API's contract on behalf of any provider, so that none has to."""
