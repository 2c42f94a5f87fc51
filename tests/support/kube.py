"""A small synchronous client for tests, on plain dicts. It shares no request code with the product."""

import base64
import http.client
import json
import re
import select
import textwrap
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

from capyard.kube import kubeconfig, pki, yaml

PATIENCE = 90
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_WRITE_VERBS = {"POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"}

_KINDS = {}
_thread = threading.local()


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


def condition(obj, type_):
    """An object's condition of that type, or {} if it has none or is None."""
    return next((each for each in (obj or {}).get("status", {}).get("conditions") or [] if each["type"] == type_), {})


def is_true(obj, type_):
    return condition(obj, type_).get("status") == "True"


def names(objects):
    return sorted(obj["metadata"]["name"] for obj in objects)


def wait_until(predicate, what="", timeout=PATIENCE, explain=str):
    """The predicate's first true value. One that trips over a missing field or object is asked again."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        try:
            if last := predicate():
                return last
        except (LookupError, Refused, OSError) as error:
            last = error
        if time.monotonic() > deadline:
            code = getattr(predicate, "__code__", None)
            what = what or (f"the predicate at {code.co_filename}:{code.co_firstlineno}" if code else predicate)
            raise AssertionError(f"Gave up after {timeout} s on {what}; last: {last!r}\n{explain()}")
        time.sleep(min(5, max(0.15, 2 * (time.monotonic() - asked))))  # Leaves the server to the controllers.


class Kube:
    """A kind is named like "Machine", or like "cluster.x-k8s.io/v1beta2/Machine" to choose its version.

    Methods act in `self.namespace` unless given another; `list(..., namespace="")` lists all of them.
    """

    def __init__(self, config, namespace="default", explain=str):
        self.config, self.namespace, self._explain = config, namespace, explain
        self.warnings = []
        self._tls = pki.client_context(config.ca, config.identity, verify=config.verify)
        self._kinds = _KINDS.setdefault((config.server, config.ca), {})

    def request(self, method, path, body=None, content_type="application/json", **query):
        """The answer, decoded if it is JSON. Raises Refused."""
        query = urlencode({name: value for name, value in query.items() if value})
        payload, headers = None if body is None else json.dumps(body), {"Content-Type": content_type}
        deadline = time.monotonic() + PATIENCE
        while True:
            with self._kept_connection() as connection:
                connection.request(method, f"{path}?{query}" if query else path, payload, headers)
                response = connection.getresponse()
                text = response.read().decode()
            # A list waits for its kind's cache to fill, as with any client.
            if response.status != 429 or "(re)initializing" not in text or time.monotonic() > deadline:
                break
            time.sleep(0.15)
        self.warnings += response.headers.get_all("Warning", [])
        answer = json.loads(text) if "json" in response.headers.get("Content-Type", "") else text
        if response.status >= 400:
            raise Refused(response.status, answer.get("message") if isinstance(answer, dict) else answer)
        return answer

    def apply(self, *manifests, manager="test", dry_run=False):
        """Server-side apply of YAML text, dicts or lists of them. Returns the stored objects."""
        options = {"fieldManager": manager, "force": "true", "fieldValidation": "Strict", "dryRun": dry_run and "All"}
        return [
            self.request(
                "PATCH", self._path_of(obj, obj["metadata"]["name"]), obj, "application/apply-patch+yaml", **options
            )
            for obj in _objects(manifests)
        ]

    def create(self, manifest, dry_run=False):
        (obj,) = _objects([manifest])
        return self.request("POST", self._path_of(obj, ""), obj, fieldValidation="Strict", dryRun=dry_run and "All")

    def get(self, kind, name, namespace=None):
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind, name, namespace=None):
        """Like `get`, but None if there is no such object."""
        try:
            return self.get(kind, name, namespace)
        except Refused as refusal:
            if refusal.code != 404:
                raise
        return None

    def list(self, kind, labels="", fields="", namespace=None):
        listing = self.request("GET", self.path(kind, "", namespace), labelSelector=labels, fieldSelector=fields)
        type_meta = {"apiVersion": listing["apiVersion"], "kind": kind.rpartition("/")[2]}
        return [type_meta | item for item in listing["items"] or []]

    def watch(self, kind, timeout=PATIENCE, since=""):
        """Yields each object as it is now, unless `since` names a version, and at every change until the time is up."""
        with closing(self._connect(timeout + 10)) as connection:
            connection.request("GET", f"{self.path(kind)}?watch=true&timeoutSeconds={timeout}&resourceVersion={since}")
            for line in connection.getresponse():
                yield json.loads(line)["object"]

    def patch(self, kind, name, body, subresource="", how="merge", namespace=None):
        path = self.path(kind, name, namespace) + (subresource and f"/{subresource}")
        return self.request("PATCH", path, body, _PATCH_TYPES[how], fieldManager="test")

    def patch_status(self, kind, name, status, namespace=None):
        return self.patch(kind, name, {"status": status}, "status", namespace=namespace)

    def scale(self, kind, name, replicas, namespace=None):
        """As `kubectl scale` does it."""
        return self.patch(kind, name, {"spec": {"replicas": replicas}}, "scale", namespace=namespace)

    def delete(self, kind, name, propagation="Background", namespace=None):
        options = {"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": propagation}
        return self.request("DELETE", self.path(kind, name, namespace), options)

    def secret(self, name, namespace=None):
        """A Secret's data, as bytes by key."""
        return {
            key: base64.b64decode(value) for key, value in self.get("Secret", name, namespace).get("data", {}).items()
        }

    def cluster_api_objects(self):
        """Every object of Cluster API's groups in the namespace."""
        groups = self.request("GET", "/apis")["groups"]
        versions = [v["groupVersion"] for g in groups if g["name"].endswith("cluster.x-k8s.io") for v in g["versions"]]
        kinds = {kind: f"{version}/{kind}" for version in reversed(versions) for kind in self._discover(version)}
        return [obj for kind in kinds.values() for obj in self._list_if_served(kind)]

    def _list_if_served(self, kind):
        """Discovery names a kind for a moment after its CRD has gone."""
        try:
            return self.list(kind)
        except Refused as refusal:
            if refusal.code != 404:
                raise
        return []

    def wait(self, predicate, what="", timeout=PATIENCE):
        """The predicate's first true value. On time-out, fails with the namespace's conditions and the logs' ends."""
        return wait_until(predicate, what, timeout, self.report)

    def wait_for(self, kind, name, type_, status="True", reason=None, timeout=PATIENCE):
        """The object, once it has the condition, and for its current generation where the condition names one."""

        def reached():
            obj = self.get(kind, name)
            found, generation = condition(obj, type_), obj["metadata"].get("generation")
            current = found.get("observedGeneration", generation) == generation
            return current and found["status"] == status and reason in (None, found.get("reason")) and obj

        return self.wait(reached, f"{kind} {name}: {type_}={status} {reason or ''}", timeout)

    def wait_gone(self, kind, name, timeout=PATIENCE):
        self.wait(lambda: self.find(kind, name) is None, f"{kind} {name} to go", timeout)

    def settle(self, seconds=2, timeout=PATIENCE):
        """Wait until no Cluster API object or Secret in the namespace has changed for so long."""

        def versions():
            objects = self.cluster_api_objects() + self.list("Secret")
            return {obj["metadata"]["uid"]: obj["metadata"]["resourceVersion"] for obj in objects}

        def quiet():
            before = versions()
            time.sleep(seconds)
            return versions() == before

        self.wait(quiet, "the namespace to settle", timeout)

    def write_counts(self):
        """The whole server's mutating requests by (resource, verb, code): refused ones too, but no Events or Leases."""
        return self._request_counts(_WRITE_VERBS, but=("events", "leases"))

    def read_counts(self):
        return self._request_counts({"GET", "LIST"}, but=("",))

    def _request_counts(self, verbs, but):
        counts = Counter()
        for text, value in re.findall(
            r"^apiserver_request_total\{(.*)\} (\S+)$", self.request("GET", "/metrics"), re.M
        ):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
            if labels["verb"] in verbs and labels["resource"] not in but:
                resource = "/".join(filter(None, (labels["resource"], labels["subresource"])))
                verb = labels["verb"] + (" (dry run)" if labels["dry_run"] else "")
                counts[resource, verb, labels["code"]] += int(float(value))
        return counts

    def writes(self):
        return self.write_counts().total()

    def workload(self, cluster):
        """The same helper for a workload cluster, from its kubeconfig Secret."""
        data = self.wait(lambda: self.secret(f"{cluster}-kubeconfig")["value"], f"the kubeconfig of {cluster}")
        return Kube(kubeconfig.from_bytes(data), explain=self.report)

    def report(self):
        lines = []
        try:
            for obj in self.cluster_api_objects():
                metadata = obj["metadata"]
                deleting = (
                    f" (deleting, held by {metadata.get('finalizers')})" if "deletionTimestamp" in metadata else ""
                )
                lines.append(f"{obj['kind']} {metadata['name']}{deleting}")
                for each in obj.get("status", {}).get("conditions") or []:
                    if each.get("message") or each["status"] == "Unknown":
                        lines.append(f"    {each['type']}={each['status']} {each.get('reason')}: {each.get('message')}")
        except (Refused, OSError) as error:
            lines.append(f"Cannot list the objects: {error}")
        return "\n".join([*lines, self._explain()])

    def path(self, kind, name="", namespace=None):
        api_version, plural, namespaced = self._resolve(kind)
        namespace = self.namespace if namespace is None else namespace
        scope = f"/namespaces/{namespace}" if namespaced and namespace else ""
        return f"{_prefix(api_version)}{scope}/{plural}{name and '/' + name}"

    @contextmanager
    def _kept_connection(self):
        """One for each thread and server, since a handshake costs more than most requests."""
        kept = vars(_thread).setdefault("connections", {})
        connection = kept.pop(self.config, None) or self._connect(60)
        if connection.sock:
            idle = select.poll()
            idle.register(connection.sock, select.POLLIN)
            if idle.poll(0):  # The server has hung up. The next request connects again.
                connection.close()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        kept[self.config] = connection

    def _connect(self, timeout):
        return http.client.HTTPSConnection(urlsplit(self.config.server).netloc, context=self._tls, timeout=timeout)

    def _path_of(self, obj, name):
        return self.path(f"{obj['apiVersion']}/{obj['kind']}", name, obj["metadata"].get("namespace"))

    def _resolve(self, name):
        api_version, _, kind = name.rpartition("/")
        if name not in self._kinds:
            for version in [api_version] if api_version else self._versions():
                if found := self._discover(version).get(kind):
                    return self._kinds.setdefault(name, found)
            raise Refused(404, f"the server does not serve {name}")
        return self._kinds[name]

    def _versions(self):
        yield "v1"
        groups = sorted(self.request("GET", "/apis")["groups"], key=lambda group: "x-k8s.io" not in group["name"])
        yield from (version["groupVersion"] for group in groups for version in group["versions"])

    def _discover(self, api_version):
        """Discovery names a version for a moment after its last CRD has gone."""
        try:
            resources = self.request("GET", _prefix(api_version))["resources"]
        except Refused as refusal:
            if refusal.code != 404:
                raise
            return {}
        return {r["kind"]: (api_version, r["name"], r["namespaced"]) for r in resources if "/" not in r["name"]}


def _prefix(api_version):
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _objects(manifests):
    for manifest in manifests:
        if isinstance(manifest, str):
            yield from (document.value for document in yaml.load_all(textwrap.dedent(manifest).encode(), "manifest"))
        elif isinstance(manifest, dict):
            yield manifest
        else:
            yield from _objects(manifest)
