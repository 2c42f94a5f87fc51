"""What the program says when it cannot do its job. No plane starts here."""

import errno
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from capyard.cli.target import Target
from capyard.errors import Failure
from capyard.plane import credentials
from capyard.plane.binaries import SERVERS
from capyard.plane.home import FORMAT, Home, Settings
from capyard.plane.ports import free_ports
from tests.support.plane import Plane


@pytest.fixture
def failing_programs(tmp_path):
    folder = tmp_path / "programs"
    folder.mkdir()
    for name in SERVERS:
        (folder / name).write_text(
            '#!/bin/sh\n[ "$1" = --version ] && exec echo "etcd Version: 3.5.16"\n'
            "echo 'flag provided but not defined' >&2; exit 2\n"
        )
        (folder / name).chmod(0o755)
    return folder


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["install", "--kubeconfig", "~nobody-at-all/config"], "no kubeconfig at ~nobody-at-all/config"),
        (["frobnicate"], "frobnicate"),
        (["up", "--bogus"], "`capyard up --help`"),
        (["up", "--port", "80"], "1024"),
        (["up", "--timeout", "soon"], "90s, 10m"),
        (["up", "-f", "absent.yaml"], "absent.yaml"),
        (["up", "--binaries", "absent"], "absent is not a folder"),
        (["up", "--binaries", "/"], "no executable etcd, kube-apiserver, kube-controller-manager"),
        (["down", "--force"], "only with --purge"),
        (["status", "-o", "xml"], "json"),
        (["run", "--only", "sim,clouds"], "no part named 'clouds'"),
        (["run", "--webhook-listen", "9443"], "HOST:PORT"),
        (["install", "--webhook-url", "http://example.test"], "https://HOST:PORT"),
        (["kubectl", "--kubeconfig", "absent", "--", "get", "pods"], "no kubeconfig at absent"),
        (["install", "--kubeconfig", "absent"], "no kubeconfig at absent"),
    ],
)
def test_bad_usage_gets_one_message_and_changes_nothing(capyard, home, arguments, words):
    result = capyard(*arguments)
    assert (result.status, result.out, result.err.count("error: ")) == (2, "", 1)
    assert words in result.err
    assert not home.path.exists()


def test_without_a_plane_commands_say_how_to_get_one(capyard, home):
    assert "`capyard up`" in capyard("status").out
    assert '"running": false' in capyard("status", "-o", "json").out
    assert capyard("down", "--purge").status == 0
    for result in (capyard("logs"), capyard("install"), capyard("kubectl", "--", "get", "pods")):
        assert (result.status, "`capyard up`" in result.err) == (1, True)
    assert not home.path.exists()


def test_a_taken_port_is_named_with_the_way_out(capyard, failing_programs):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        result = capyard("up", "--port", port, "--binaries", failing_programs)
    assert result.status == 1
    assert f"127.0.0.1:{port}, is in use" in result.err
    assert "--port" in result.err


def test_no_network_names_the_offline_way(tmp_path, home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        offline = {
            "XDG_CACHE_HOME": tmp_path,
            "CAPYARD_DEBIAN_MIRROR": proxy,
            "HTTPS_PROXY": proxy,
            "https_proxy": proxy,
            "NO_PROXY": None,
            "no_proxy": None,
        }
        result = Plane(tmp_path).run("up", env=offline, check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "Cannot download" in result.stderr
    assert "--binaries" in result.stderr
    assert not home.path.exists()


def test_a_full_disk_is_found_before_etcd_meets_it(capyard, failing_programs, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=3 << 20))
    result = capyard("up", "--binaries", failing_programs)
    assert (result.status, "has 3 MiB of free space" in result.err) == (1, True)


def test_a_home_is_not_migrated_without_room_for_its_copy(capyard, home, failing_programs, monkeypatch):
    home.path.mkdir()
    home.save(settings := Settings(version=1, port=1, hosts=""))
    home.etcd.mkdir()
    (home.etcd / "data").write_bytes(bytes(2 << 20))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=257 << 20))
    result = capyard("up", "--binaries", failing_programs)
    assert (result.status, "2 more for a copy" in result.err) == (1, True)
    assert (home.settings(), home.old_data.exists()) == (settings, False)


def test_an_unsupported_platform_is_told_to_bring_its_own_programs(capyard, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    result = capyard("up")
    assert (result.status, "riscv64" in result.err, "--binaries" in result.err) == (1, True, True)


@pytest.mark.parametrize("command", [["up"], ["status"], ["down", "--purge", "--force"]])
def test_a_newer_state_format_is_left_alone(capyard, home, command):
    home.state.mkdir(parents=True)
    (home.state / "settings.json").write_text('{"version": 99}')
    result = capyard(*command)
    assert (result.status, "from a newer capyard" in result.err) == (1, True)
    assert (home.state / "settings.json").read_text() == '{"version": 99}'


def test_someone_elses_kubeconfig_in_the_home_is_not_overwritten(capyard, home, failing_programs):
    home.path.mkdir()
    home.kubeconfig.write_text("precious")
    assert "is in the way" in capyard("up", "--binaries", failing_programs).err
    capyard("down", "--purge", "--force")
    assert home.kubeconfig.read_text() == "precious"


@pytest.mark.parametrize("is_another_disk", [False, True])
def test_a_purge_sets_aside_a_store_that_cannot_start(
    capyard, home, failing_programs, tmp_path, monkeypatch, is_another_disk
):
    def refuse(source, target):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    home.path.mkdir()
    home.save(Settings(version=FORMAT, port=free_ports(1)[0], hosts=str(tmp_path), binaries=str(failing_programs)))
    for folder in (home.etcd, home.old_data):
        folder.mkdir()
        (folder / "db").write_text("keys")
    if is_another_disk:
        monkeypatch.setattr(Path, "rename", refuse)
    monkeypatch.setenv("CAPYARD_HOSTS", str(tmp_path))  # A purge sets it.
    (tmp_path / "file").touch()
    for useless in (tmp_path / "file", home.logs):
        monkeypatch.setenv("CAPYARD_KEPT", str(useless))
        result = capyard("down", "--purge", "--force")
        assert (result.status, "$CAPYARD_KEPT" in result.err, (home.etcd / "db").exists()) == (1, True, True)

    monkeypatch.setenv("CAPYARD_KEPT", str(tmp_path / "kept"))
    result = capyard("down", "--purge", "--force")
    (aside,) = map(Home, (tmp_path / "kept").iterdir())
    assert (result.status, str(aside.path) in result.err, home.state.exists()) == (0, True, False)
    assert [(folder / "db").read_text() for folder in (aside.etcd, aside.old_data)] == ["keys"] * 2
    assert (aside.settings().version, aside.path.stat().st_mode & 0o777) == (FORMAT, 0o700)


def test_a_program_that_cannot_start_is_quoted_and_nothing_stays_running(capyard, home, failing_programs):
    result = capyard("up", "--binaries", failing_programs)
    assert result.status == 1
    assert "etcd exited with status 2: flag provided but not defined" in result.err
    assert not home.running()
    assert "flag provided but not defined" in capyard("logs", "etcd").out


def test_a_closed_pipe_ends_the_command_in_silence(tmp_path):
    with Plane(tmp_path).start("install", "--print", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_the_target_is_the_flag_then_the_variable_then_a_running_plane_then_the_default(home, tmp_path, monkeypatch):
    def kubeconfig_for(port, home):
        home.path.mkdir()
        home.save(settings := Settings(version=FORMAT, port=port, hosts=""))
        credentials.ensure(home, settings)
        return home.kubeconfig

    def port(**flags):
        return int(Target(**flags).resolve().server.rpartition(":")[2])

    kubeconfig_for(1, Home(Path.home() / ".kube")).rename(Path.home() / ".kube/config")
    kubeconfig_for(2, home)
    assert port() == 1
    with home.supervisor_lock():
        assert port() == 2
        monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent:{kubeconfig_for(3, Home(tmp_path / 'three'))}")
        assert port() == 3
        assert port(kubeconfig=kubeconfig_for(4, Home(tmp_path / "four"))) == 4
    with pytest.raises(Failure, match="plane is stopped"):
        port(kubeconfig=home.kubeconfig)
