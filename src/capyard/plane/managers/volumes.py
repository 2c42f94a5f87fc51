"""Writes a Pod's volumes, and keeps current those of their files that age: tokens, and the computer's own settings."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from capyard.kube.client import Client
from capyard.kube.objects import Key
from capyard.kube.paths import object_path
from capyard.plane.managers.deployments import ServiceAccount, TokenFile
from capyard.plane.managers.inputs import Pod
from capyard.plane.managers.launch import ACCOUNT_VOLUME, CA_BUNDLE, COMPUTER_FILES, COMPUTER_VOLUME
from capyard.plane.managers.output import Output
from capyard.plane.managers.root import Root

# As long as the kubelet's: some programs read their token only once.
_ACCOUNT_TOKEN = TokenFile(path="token", expiration_seconds=365 * 86400)
_USUAL_BUNDLES = (CA_BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


class Volumes:
    """The volumes of one run. `env` is the user's own variables."""

    def __init__(self, api: Client, pod: Pod, env: Mapping[str, str], root: Root, output: Output) -> None:
        self._api, self._pod, self._env, self._root, self._output = api, pod, env, root, output
        self._volumes = {**pod.volumes, ACCOUNT_VOLUME: self._account_files()}
        self._written: dict[tuple[str, str], bytes] = {}
        self._issued: dict[tuple[str, str], float] = {}

    async def refresh(self, now: float) -> None:
        """Writes whatever is missing or due. A token is renewed at half its life. Raises KubeError or OSError."""
        for volume, files in (*self._volumes.items(), (COMPUTER_VOLUME, self._computer_files())):
            self._root.add_volume(volume)
            for name, content in files.items():
                place = (volume, name)
                if isinstance(content, TokenFile):
                    if place not in self._issued or not 0 <= now - self._issued[place] < content.expiration_seconds / 2:
                        self._root.write(*place, await self._new_token(content))
                        self._issued[place] = now
                elif self._written.get(place) != content:
                    self._root.write(*place, content)
                    self._written[place] = content

    async def _new_token(self, file: TokenFile) -> bytes:
        account = Key(self._pod.namespace, self._pod.template.spec.service_account_name or "default")
        spec = {"expirationSeconds": file.expiration_seconds, "audiences": [file.audience] if file.audience else []}
        answer = await self._api.request("POST", f"{object_path(ServiceAccount.KIND, account)}/token", {"spec": spec})
        token: bytes = msgspec.json.decode(answer)["status"]["token"].encode()
        self._output.hide([token])
        return token

    def _account_files(self) -> dict[str, bytes | TokenFile]:
        cluster = {"server": self._api.config.server, "certificate-authority": "ca.crt"}
        context = {"cluster": "plane", "user": "manager", "namespace": self._pod.namespace}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "plane",
            "contexts": [{"name": "plane", "context": context}],
            "clusters": [{"name": "plane", "cluster": cluster}],
            "users": [{"name": "manager", "user": {"tokenFile": _ACCOUNT_TOKEN.path}}],
        }
        return {
            _ACCOUNT_TOKEN.path: _ACCOUNT_TOKEN,
            "ca.crt": self._api.config.ca or b"",
            "namespace": self._pod.namespace.encode(),
            "kubeconfig": msgspec.json.encode(kubeconfig),
        }

    def _computer_files(self) -> dict[str, bytes | TokenFile]:
        bundles = (self._env.get("SSL_CERT_FILE"), ssl.get_default_verify_paths().cafile, *_USUAL_BUNDLES)
        return {Path(path).name: _first(bundles if path == CA_BUNDLE else (path,)) for path in COMPUTER_FILES}


def _first(paths: tuple[str | None, ...]) -> bytes:
    for path in filter(None, paths):
        with suppress(OSError):
            return Path(path).read_bytes()
    return b""
