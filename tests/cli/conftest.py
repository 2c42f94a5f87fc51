from types import SimpleNamespace

import pytest

from capyard import places
from capyard.cli.main import main
from capyard.plane.home import Home


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPYARD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CAPYARD_BINARIES", raising=False)
    return Home(places.home())


@pytest.fixture
def capyard(monkeypatch, capsys):
    """Runs the program in this process."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["capyard", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code, out=out, err=err)

    return run
