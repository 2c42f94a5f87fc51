"""Logging in, against an SSH server on loopback that runs nothing."""

import asyncssh
import pytest

from capyard.plane.ports import free_ports
from capyard.providers.api import HostState, Server, ServerError
from capyard.providers.ssh.provider import SSH, inspection
from capyard.providers.ssh.specs import ServerSpec

HOST, USER, OTHER = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(3))
KEY = {"ssh-privatekey": USER.export_private_key()}


def public(key):
    return key.export_public_key().decode()


class Passwords(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return password == "sesame"


@pytest.fixture
async def port():
    async def answer(process):
        await process.stdin.read()
        if process.command.startswith("sudo"):
            process.stdout.write("sudo: a password is required\n")
        else:
            process.stdout.write("Welcome!\ncapyard:id=ssh://s/m\ncapyard:phase=failed\ncapyard:version=v1.34.3\n")
            process.stdout.write("capyard:log=join --token abcdef.0123456789abcdef\n")
        process.exit(int(process.command.startswith("sudo")))

    allowed = asyncssh.import_authorized_keys(public(USER))
    options = {"server_host_keys": [HOST], "authorized_client_keys": allowed, "process_factory": answer}
    async with asyncssh.listen("127.0.0.1", 0, server_factory=Passwords, gss_host=None, **options) as server:
        yield server.get_port()


def server(port, credentials=KEY, **spec):
    return Server(ServerSpec(**{"address": "127.0.0.1", "port": port, "host_key": public(HOST)} | spec), credentials)


@pytest.mark.parametrize(
    ("credentials", "host_key"),
    [
        (KEY, public(HOST)),
        ({"ssh-privatekey": KEY["ssh-privatekey"].replace(b"\n", b"\r\n")}, public(HOST).strip() + " root@server\r\n"),
        ({"password": b"sesame\n"}, f"# server:22 SSH-2.0\nserver {public(OTHER)}server {public(HOST)}"),
        ({"ssh-privatekey": USER.export_private_key("pkcs8-pem", "x"), "passphrase": b"x\n"}, public(HOST)),
    ],
    ids=["plain", "from Windows", "password and ssh-keyscan", "passphrase"],
)
async def test_keys_are_read_as_people_save_them_and_no_token_comes_back(port, credentials, host_key):
    found = await SSH().inspect(server(port, credentials, host_key=host_key))
    assert (found.provider_id, found.version, found.host.message) == ("ssh://s/m", "v1.34.3", "join --token [redacted]")


@pytest.mark.parametrize(
    ("changes", "reason", "phrase"),
    [
        ({"host_key": public(OTHER)}, "HostKeyRefused", "pin its new key"),
        ({"host_key": public(asyncssh.generate_private_key("ecdsa-sha2-nistp256"))}, "HostKeyRefused", "pin its"),
        ({"host_key": HOST.get_fingerprint()}, "HostKeyRefused", "no public key"),
        ({"credentials": {"ssh-privatekey": OTHER.export_private_key()}}, "LoginFailed", "for the user root"),
        ({"credentials": {"ssh-privatekey": public(USER).encode()}}, "LoginFailed", "cannot be read"),
        ({"credentials": {"id_rsa": b"x"}}, "LoginFailed", "ssh-privatekey"),
        ({"user": "admin"}, "LoginFailed", "a password is required"),
    ],
    ids=range(7),
)
async def test_each_refusal_has_its_reason(port, changes, reason, phrase):
    with pytest.raises(ServerError, match=phrase) as raised:
        await SSH().inspect(server(port, **changes))
    assert raised.value.reason == reason


async def test_a_closed_port_is_unreachable():
    with pytest.raises(ServerError, match="connection refused") as raised:
        await SSH().inspect(server(*free_ports(1)))
    assert raised.value.reason == "Unreachable"


def test_only_work_that_is_cut_short_before_the_bootstrap_data_may_begin_again():
    assert inspection({"id": "x", "phase": "preparing"}, "").host is None
    assert inspection({"id": "x", "phase": "bootstrapping"}, "").host.state is HostState.FAILED
    with pytest.raises(ServerError, match="newer capyard"):
        inspection({"id": "x", "format": "2"}, "")
