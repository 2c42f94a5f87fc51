"""An extension's TLS certificate, in a folder that is laid out as a Kubernetes TLS Secret."""

from collections.abc import Sequence
from pathlib import Path

from capyard.errors import BadInput
from capyard.files import write_private
from capyard.kube import pki

CA, CA_KEY, CERT, KEY = "ca.crt", "ca.key", "tls.crt", "tls.key"


def is_provided(folder: Path) -> bool:
    """Whether somebody else, such as cert-manager, has put a certificate into the folder."""
    return (folder / CERT).exists()


def authority(folder: Path) -> bytes:
    """What callers must trust. Empty for a provided certificate that comes without its authority."""
    if not is_provided(folder):
        return _own_authority(folder).cert
    return (folder / CA).read_bytes() if (folder / CA).exists() else b""


def identity(folder: Path, hosts: Sequence[str]) -> pki.KeyPair:
    """The provided certificate, or else a new one for these hosts from the folder's own authority."""
    if is_provided(folder):
        return pki.KeyPair((folder / CERT).read_bytes(), (folder / KEY).read_bytes())
    return pki.issue(_own_authority(folder), "extension", usages=["server"], sans=hosts, algorithm="ECDSA-P256")


def _own_authority(folder: Path) -> pki.KeyPair:
    """It is made once and kept, so that an ExtensionConfig stays right across restarts."""
    if not (folder / CA).exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        made = pki.new_ca("extension-ca", algorithm="ECDSA-P256")
        write_private(folder / CA_KEY, made.key)
        write_private(folder / CA, made.cert)
    if not (folder / CA_KEY).exists():
        raise BadInput(f"{folder} has {CA}, but neither {CA_KEY} nor {CERT} and {KEY}.")
    return pki.KeyPair((folder / CA).read_bytes(), (folder / CA_KEY).read_bytes())
