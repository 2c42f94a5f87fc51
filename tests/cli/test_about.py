"""Help, the version and shell completion."""

import json
import re
import subprocess
import sys

import pytest

from capyard import __version__
from capyard.cli.overview import COMMANDS


def test_the_version_is_printed_for_people_and_for_scripts(capyard):
    assert capyard("--version").out == capyard("version", "-o", "short").out == f"{__version__}\n"
    assert capyard("version").out.startswith(f"capyard {__version__} (Cluster API v1.14")
    assert json.loads(capyard("version", "-o", "json").out)["version"] == __version__


@pytest.mark.parametrize("arguments", [[], ["help"], ["--help"], ["-h"]])
def test_the_overview_has_every_command_in_a_group_and_fits_a_terminal(capyard, arguments):
    lines = capyard(*arguments).out.splitlines()
    assert [line.split()[0] for line in lines if line.startswith("  ")] == [each.name for each in COMMANDS]
    assert "Change clusters:" in lines
    assert max(map(len, lines)) <= 80


def test_the_overview_imports_no_library():
    program = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from capyard.__main__ import *"
    imported = subprocess.check_output([sys.executable, "-c", program, "--help"], text=True).splitlines()[-1].split()
    assert "capyard.cli.overview" in imported
    assert not {"cyclopts", "rich", "asyncio"} & set(imported)


@pytest.mark.parametrize("group", ["upgrade", "get", "delete", "rollout"])
def test_a_groups_help_says_what_each_of_its_commands_does(capyard, group):
    assert not re.search(r"^│ \w+ +│$", capyard("help", group).out, re.MULTILINE)


def test_help_takes_a_command(capyard):
    assert capyard("help", "delete", "cluster").out == capyard("delete", "cluster", "--help").out
    result = capyard("help", "delete", "everything")
    assert (result.status, "See `capyard help delete`" in result.err) == (2, True)


def test_bash_completes_commands_flags_and_choices(capyard, monkeypatch, tmp_path):
    def completed(line):
        words = line.split(" ")
        ask = f"COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; _capyard; echo ${{COMPREPLY[@]}}"
        return subprocess.check_output(["bash"], input=script + ask, text=True).split()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = capyard("completion", "bash").out
    monkeypatch.delattr("cyclopts.App.generate_completion")
    assert capyard("completion", "bash").out == script
    assert completed("capyard doc") == ["doctor"]
    assert completed("capyard delete cluster --keep") == ["--keep-hosts"]
    assert completed("capyard plan -o j") == ["json"]
