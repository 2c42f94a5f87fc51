"""Where capyard keeps things on this computer."""

import os
from pathlib import Path

from capyard.files import local_path


def home() -> Path:
    """The folder of one embedded plane's state."""
    return _setting("CAPYARD_HOME", _state() / "home")


def hosts() -> Path:
    """The folder of Sim's and Local's hosts. They stand for hardware, so they must outlast the loss of a home."""
    return _setting("CAPYARD_HOSTS", _state() / "hosts")


def kept() -> Path:
    """Where a command saves a running cluster's keys before it erases them. Only the user empties this folder."""
    return _setting("CAPYARD_KEPT", _state() / "kept")


def extensions() -> Path:
    """The folder in which runtime extensions that are written in Python keep their certificate authorities."""
    return _state() / "extensions"


def cache() -> Path:
    """The folder of downloads and node images, all of which can be made again."""
    return _setting("XDG_CACHE_HOME", user_home() / ".cache") / "capyard"


def user_home() -> Path:
    """The user's home folder. In a container whose UID has no passwd entry and no $HOME, that is the root."""
    try:
        return Path.home()
    except RuntimeError:
        return Path("/")


def _state() -> Path:
    return _setting("XDG_STATE_HOME", user_home() / ".local/state") / "capyard"


def _setting(variable: str, default: Path) -> Path:
    return local_path(os.environ.get(variable) or default).absolute()
