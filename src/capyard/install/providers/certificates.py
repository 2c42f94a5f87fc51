"""Stands in for cert-manager: issues the certificates of providers' webhooks, and tells the API server to trust them.

Each provider gets an authority of its own. One Secret holds it, together with what the provider's Certificates ask
for, since a cluster without cert-manager cannot store those. `renewing.py` works from that Secret alone.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Self

import msgspec

from capyard.api import keys
from capyard.api.inventory import ProviderName
from capyard.errors import Failure
from capyard.install import renewal
from capyard.install.providers.components import INJECT_CA
from capyard.kube import pki
from capyard.kube.core import Secret
from capyard.kube.objects import Json, Key, Model, group_of

GROUP = "cert-manager.io"
LABEL = f"{keys.OURS}certificates"
"""On a Secret: `authority`, or `issued` for one that holds a webhook's certificate."""
AUTHORITY, ISSUED = "authority", "issued"

_FORMAT = 1
_FIELD = "authority.json"
_INJECT_FROM_SECRET = f"{INJECT_CA}-secret"


class Wanted(Model):
    """What one Certificate asks for."""

    namespace: str
    name: str
    secret_name: str
    dns_names: tuple[str, ...] = ()
    ip_addresses: tuple[str, ...] = ()

    @property
    def secret(self) -> Key:
        return Key(self.namespace, self.secret_name)


class _Versioned(Model):
    version: int


class Authority(_Versioned):
    """A provider's authority, and the certificates that it issues."""

    ca: pki.KeyPair
    certificates: tuple[Wanted, ...]

    @classmethod
    def of(cls, provider: ProviderName, certificates: Sequence[Wanted], earlier: Self | None) -> Self:
        """It keeps an earlier key, so that the old manager and the new one are both trusted during an upgrade."""
        ca = earlier.ca if earlier else renewal.new_authority(str(provider))
        return cls(version=_FORMAT, ca=ca, certificates=tuple(certificates))

    @classmethod
    def read(cls, secret: Secret) -> Self:
        """Raises Failure if the Secret is damaged, or from a newer release.

        It speaks only for its own namespace, since whoever may create a Secret there could have written it.
        """
        try:
            if (version := msgspec.json.decode(secret.data[_FIELD], type=_Versioned).version) > _FORMAT:
                raise Failure(f"{secret} has format {version}, from a newer capyard. Upgrade capyard.")
            stored = msgspec.json.decode(secret.data[_FIELD], type=cls)
        except (KeyError, msgspec.DecodeError):
            raise Failure(f"{secret} is damaged. Delete it, and upgrade its provider to the same version.") from None
        own = tuple(each for each in stored.certificates if each.namespace == secret.namespace)
        return msgspec.structs.replace(stored, certificates=own)

    def manifest(self, key: Key) -> Json:
        return _secret(key, AUTHORITY, "Opaque", {_FIELD: msgspec.json.encode(self)})

    def issue(self, wanted: Wanted, present: Secret | None) -> Json:
        """The Secret for a Certificate. It keeps the present key pair as long as that is good."""
        if present and self.is_current(wanted, present):
            pair = pki.KeyPair(present.data["tls.crt"], present.data["tls.key"])
        else:
            sans = (*wanted.dns_names, *wanted.ip_addresses)
            pair = pki.issue(
                self.ca, wanted.name[:64], usages=["server", "client"], sans=sans, algorithm=renewal.ALGORITHM
            )
        data = {"tls.crt": pair.cert, "tls.key": pair.key, "ca.crt": self.ca.cert}
        manifest = _secret(wanted.secret, ISSUED, present.type if present else "kubernetes.io/tls", data)
        manifest["metadata"]["annotations"] = {LABEL: _names(wanted)}
        return manifest

    def is_current(self, wanted: Wanted, secret: Secret) -> bool:
        """Whether the Secret holds a certificate from this authority, for these names, that is not due for renewal."""
        cert, key = secret.data.get("tls.crt", b""), secret.data.get("tls.key", b"")
        if secret.annotations.get(LABEL) != _names(wanted) or secret.data.get("ca.crt") != self.ca.cert:
            return False
        try:
            pki.server_context(pki.KeyPair(cert, key))
        except pki.PkiError:
            return False
        return renewal.signed_by(cert, self.ca.cert) and not renewal.is_due(cert)

    def bundle_for(self, annotations: Mapping[str, str]) -> str | None:
        """The `caBundle` for an object whose annotations ask cert-manager for that of one of these certificates."""
        for each in self.certificates:
            asks = {INJECT_CA: f"{each.namespace}/{each.name}", _INJECT_FROM_SECRET: str(each.secret)}
            if asks.items() & annotations.items():
                return base64.b64encode(self.ca.cert).decode()
        return None


def authority_key(provider: ProviderName, namespace: str) -> Key:
    return Key(namespace, f"capyard-{provider}-authority")


def is_for_cert_manager(obj: Json) -> bool:
    return group_of(obj["apiVersion"]) == GROUP


def is_certificate(obj: Json) -> bool:
    return is_for_cert_manager(obj) and obj["kind"] == "Certificate"


def wanted_by(objects: Sequence[Json]) -> list[Wanted]:
    """What the Certificates among the components ask for."""
    return [msgspec.convert(obj["spec"] | obj["metadata"], Wanted) for obj in objects if is_certificate(obj)]


def asks_for_injection(annotations: Mapping[str, str]) -> bool:
    return INJECT_CA in annotations or _INJECT_FROM_SECRET in annotations


def _names(wanted: Wanted) -> str:
    return " ".join((*wanted.dns_names, *wanted.ip_addresses))


def _secret(key: Key, role: str, type_: str, data: dict[str, bytes]) -> Json:
    encoded = {name: base64.b64encode(value).decode() for name, value in data.items()}
    metadata = key._asdict() | {"labels": {LABEL: role}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": type_, "data": encoded}
