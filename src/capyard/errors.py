"""Failures that a user can cause or cure. Their text is the whole message: the cause and the way out."""


class Failure(Exception):
    """The command could not do its job."""


class BadInput(Failure):
    """The command was given something that it cannot accept."""
