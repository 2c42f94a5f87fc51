"""Running a script as root on a server whose key is pinned. Nothing of this computer's SSH settings is used."""

import os
import re
import socket
from functools import lru_cache

import asyncssh

from capyard.providers.api import Server, ServerError
from capyard.providers.ssh.specs import ServerSpec

_CONNECT_SECONDS = 15
_PRIVATE_KEY, _PASSPHRASE, _PASSWORD = "ssh-privatekey", "passphrase", "password"
# Also finds the keys in ssh-keyscan's lines, which begin with the host's name.
_PUBLIC_KEY = re.compile(r"(?:ssh|ecdsa)-[\w.@-]+[ \t]+AAAA[\w+/=]+")


async def run(server: Server[ServerSpec], script: str, seconds: float) -> tuple[int | None, str]:
    """Its exit status and output. It goes in by standard input, where no other user of the server can read it."""
    spec = server.spec
    where = f"{spec.address} port {spec.port}"
    try:
        async with _connect(server) as connection:
            command = "sh -s" if spec.user == "root" else "sudo -n sh -s"
            done = await connection.run(
                command, input=script, stderr=asyncssh.STDOUT, errors="replace", timeout=seconds
            )
    except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed):
        raise ServerError(
            "HostKeyRefused",
            f"{where} does not show a key of spec.hostKey. If the server was installed anew, pin its new key",
        ) from None
    except asyncssh.PermissionDenied:
        raise ServerError("LoginFailed", f"{where} refuses the Secret's credentials for the user {spec.user}") from None
    except (OSError, asyncssh.Error, UnicodeError) as error:
        raise ServerError("Unreachable", f"Cannot reach {where}: {_cause(error)}") from None
    if done.returncode is None:
        raise ServerError("Unreachable", f"Cannot reach {where}: the connection was lost")
    return done.returncode, str(done.stdout)


def _connect(server: Server[ServerSpec]) -> "asyncssh.misc._ACMWrapper[asyncssh.SSHClientConnection]":
    spec, credentials = server.spec, server.credentials
    if not credentials.keys() & {_PRIVATE_KEY, _PASSWORD}:
        raise ServerError("LoginFailed", f"The Secret has neither the key {_PRIVATE_KEY} nor {_PASSWORD}")
    key = credentials.get(_PRIVATE_KEY)
    return asyncssh.connect(
        spec.address,
        spec.port,
        username=spec.user,
        known_hosts=(_pinned(spec.host_key), [], []),
        client_keys=[_private_key(key, _typed(credentials.get(_PASSPHRASE)))] if key else None,
        password=_typed(credentials.get(_PASSWORD)),
        config=None,
        agent_path=None,
        gss_host=None,
        x509_trusted_certs=None,
        connect_timeout=_CONNECT_SECONDS,
        keepalive_interval=10,
    )


def _typed(secret: bytes | None) -> str | None:
    """A file that holds a password ends in a line break, which no password does."""
    return secret.decode(errors="replace").rstrip("\r\n") if secret else None


def _pinned(text: str) -> list[asyncssh.SSHKey]:
    try:
        if keys := [asyncssh.import_public_key(found) for found in _PUBLIC_KEY.findall(text)]:
            return keys
    except asyncssh.KeyImportError:
        pass
    raise ServerError("HostKeyRefused", "spec.hostKey is no public key. Give the whole line, as in ssh-ed25519 AAAA...")


@lru_cache(maxsize=64)
def _private_key(text: bytes, passphrase: str | None) -> asyncssh.SSHKey:
    try:
        return asyncssh.import_private_key(text, passphrase)
    except (asyncssh.KeyImportError, asyncssh.KeyEncryptionError) as error:
        raise ServerError("LoginFailed", f"The Secret's {_PRIVATE_KEY} cannot be read: {error}") from None


def _cause(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "no answer in time"
        case socket.gaierror() | UnicodeError():
            return "the name does not resolve"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
    return "the connection was lost"
