"""The releases of a made-up provider, `acme`: in a folder, or on a loopback server like GitHub or GitLab."""

import hashlib
import re
from contextlib import asynccontextmanager

from aiohttp import web

from capyard.kube import yaml
from tests.support import loopback

COMPONENTS = "infrastructure-components.yaml"


def metadata(**contracts):
    """As in `metadata(v1_0="v1beta1")`."""
    series = [
        dict(zip(("major", "minor"), map(int, name[1:].split("_")), strict=True), contract=contract)
        for name, contract in contracts.items()
    ]
    return yaml.dump({"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "releaseSeries": series})


def components(name="acme", image="v1.0.0", versions=("v1alpha1",), args=(), extra=(), app="manager"):
    """What a provider ships. The last of the `versions` is stored."""
    namespace, group = f"{name}-system", f"{name}.example.com"
    inject = {"cert-manager.io/inject-ca-from": f"{namespace}/serving"}
    address = {"service": {"namespace": namespace, "name": "webhooks", "path": "/check"}, "caBundle": "Cg=="}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CONNECT"], "resources": ["*"]}
    container = {"name": "manager", "image": f"registry.invalid/{name}/manager:{image}"}
    container |= {"env": [{"name": arg, "value": "on"} for arg in args], "args": ["--pools=${ACME_POOLS:=false}"]}

    def obj(api_version, kind, object_name, *, namespaced=True, **fields):
        head = {"name": object_name} | ({"namespace": namespace} if namespaced else {}) | fields.pop("metadata", {})
        return {"apiVersion": api_version, "kind": kind, "metadata": head, **fields}

    crd = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "AcmeCluster", "plural": "acmeclusters"},
        "versions": [{"name": v, "served": True, "storage": v == versions[-1], "schema": schema} for v in versions],
    }
    webhook = {"name": f"check.{group}", "clientConfig": address, "rules": [rule]}
    pod = {"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}}
    objects = [
        obj("v1", "Namespace", namespace, namespaced=False),
        obj(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            f"acmeclusters.{group}",
            namespaced=False,
            metadata={"labels": {"cluster.x-k8s.io/v1beta2": versions[-1]}},
            spec=crd,
        ),
        obj("v1", "Secret", "credentials", stringData={"token": "${ACME_TOKEN}"}),
        obj("v1", "Service", "webhooks", spec={"ports": [{"port": 443}], "selector": {"app": app}}),
        obj("apps/v1", "Deployment", "manager", spec={"selector": {"matchLabels": {"app": app}}, "template": pod}),
        obj("cert-manager.io/v1", "Issuer", "self", spec={"selfSigned": {}}),
        obj(
            "cert-manager.io/v1",
            "Certificate",
            "serving",
            spec={"secretName": "serving-cert", "dnsNames": [f"webhooks.{namespace}.svc"]},
        ),
        obj(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            name,
            namespaced=False,
            metadata={"annotations": inject},
            webhooks=[webhook | {"admissionReviewVersions": ["v1"], "sideEffects": "None"}],
        ),
        *(obj("v1", "ConfigMap", each) for each in extra),
    ]
    return yaml.dump_all(objects)


class Folder:
    """A local repository, and the clusterctl.yaml that names its providers."""

    def __init__(self, path):
        self.path, self.config = path, path / "clusterctl.yaml"

    def publish(self, version, name="acme", contract="v1beta2", files=None, **options):
        minor = "_".join(version.split(".")[:2])
        usual = {
            "metadata.yaml": metadata(**{minor: contract}),
            COMPONENTS: components(name, **{"image": version} | options),
        }
        (folder := self.path / f"infrastructure-{name}" / version).mkdir(parents=True, exist_ok=True)
        for file, text in (usual | (files or {})).items():
            (folder / file).write_text(text)
        listed = [
            {
                "name": each.name.partition("-")[2],
                "type": "InfrastructureProvider",
                "url": f"{each}/latest/{COMPONENTS}",
            }
            for each in self.path.glob("infrastructure-*")
        ]
        self.config.write_text(yaml.dump({"providers": listed}))


class Server:
    """`releases` has each version's files. With a `token` it is private, and sends downloads to another origin."""

    def __init__(self, releases, token=""):
        self.releases, self.token, self.url, self.storage = releases, token, "", ""
        self.requests, self.digests, self.failures = [], {}, []

    @asynccontextmanager
    async def running(self):
        async with loopback.serving(self._answer) as self.url, loopback.serving(self._answer) as self.storage:
            yield self

    async def _answer(self, request):
        path, login = request.rel_url.raw_path, request.headers.get("Authorization")
        self.requests.append((path, login))
        if self.failures:
            return self.failures.pop(0)
        files = [(version, name) for version, names in self.releases.items() for name in names]
        if found := re.fullmatch(r"/blob/(\d+)", path):
            version, name = files[int(found[1])]
            return web.Response(text=self.releases[version][name])
        if self.token and login != f"Bearer {self.token}":
            return web.Response(status=401 if path.startswith("/api/v4") else 404)
        if found := re.fullmatch(
            r"(?:/o/r/releases/download|/api/v4/projects/g%2Fp/packages/generic/acme)/(.+)/(.+)", path
        ):
            return self._redirect(files.index(found.groups())) if found.groups() in files else web.Response(status=404)
        if found := re.fullmatch(r"/api/v3/repos/o/r/releases/assets/(\d+)", path):
            return self._redirect(int(found[1]))
        on_github = {version: self._release(version, files) for version in self.releases}
        if release := on_github.get(path.removeprefix("/api/v3/repos/o/r/releases/tags/")):
            return web.json_response(release)
        packages = [
            {"name": "acme-other", "version": "v9.0.0"},
            *({"name": "acme", "version": v} for v in self.releases),
        ]
        lists = {"/api/v3/repos/o/r/releases": list(on_github.values()), "/api/v4/projects/g%2Fp/packages": packages}
        if path not in lists:
            return web.Response(status=404)
        size, page = int(request.query["per_page"]), int(request.query["page"])
        return web.json_response(lists[path][size * (page - 1) : size * page])

    def _redirect(self, number):
        return web.Response(status=302, headers={"Location": f"{self.storage}/blob/{number}?signature=secret"})

    def _release(self, version, files):
        def asset(name, text):
            digest = self.digests.get(name) or hashlib.sha256(text.encode()).hexdigest()
            return {"name": name, "id": files.index((version, name)), "digest": f"sha256:{digest}"}

        return {"tag_name": version, "assets": [asset(*each) for each in self.releases[version].items()]}
