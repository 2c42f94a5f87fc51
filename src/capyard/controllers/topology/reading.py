"""Reads a Cluster's class, templates and topology. A render depends on nothing else but names and versions."""

from capyard.api import contract, keys
from capyard.api.clusterclass import ClusterClass
from capyard.api.common import TemplateRef
from capyard.api.contract import ProviderKind, ProviderObject
from capyard.engine.observations import Unknown
from capyard.engine.view import View, watch_spec
from capyard.kube.objects import Json, Key, group_kind_of, to_json
from capyard.lifecycle.releases import classes, values
from capyard.lifecycle.releases import reading as releases
from capyard.lifecycle.topologies import Reason
from capyard.topology import variables
from capyard.topology.blueprint import Blueprint
from capyard.topology.sandbox import Rejected


class Blocked(Exception):
    """Ends the topology's decision with no steps. The text says what is wrong, and what to do."""

    def __init__(self, message: str, reason: Reason = Reason.FAILED) -> None:
        super().__init__(message)
        self.reason = reason


def as_asked(view: View, cluster: Key) -> Blueprint | str:
    """The blueprint whether or not it has been released, or why there is none."""
    found = view.derive(_blueprint, cluster)
    return found if isinstance(found, Blueprint) else found[0]


def blueprint(view: View, cluster: Key) -> Blueprint:
    """The blueprint as a RolloutPolicy has released it, if there is one. Raises Blocked."""
    found = view.derive(_released, cluster)
    if isinstance(found, Blueprint):
        return found
    raise Blocked(*found)


def stored(view: View, api_version: str, kind: str, key: Key) -> ProviderObject | None:
    """An object at the API version that the class names, for which its patches are written. Raises Blocked."""
    if (served := view.derive(_served, api_version, kind)) is None:
        raise Blocked(f"{kind} is not served at {api_version}. Install its provider, or correct the class")
    if isinstance(objects := view.watch(watch_spec(served.kind)), Unknown):
        raise Blocked(f"{kind} {key.name} cannot be read: {objects.reason}")
    return ProviderObject(obj, served.kind, served.contract) if (obj := objects.get(key)) else None


def _released(view: View, key: Key) -> Blueprint | tuple[str, Reason]:
    released, cluster = view.derive(releases.values_of, key), view.cluster(key)
    if released is None or cluster is None or values.CLASS not in released:
        found = view.derive(_blueprint, key)
        # An edit that began a rollout now would be undone by the copy that is on its way into the Release.
        is_early = released is not None and isinstance(found, Blueprint)
        return (f"Waiting for Release {key.name} to record the class", Reason.UPDATING) if is_early else found
    try:
        return classes.blueprint(cluster, released)
    except Rejected as rejected:
        return str(rejected), Reason.FAILED


def _blueprint(view: View, key: Key) -> Blueprint | tuple[str, Reason]:
    """Returns a failure as a value, which wakes no decision while it stays the same."""
    try:
        return _read(view, key)
    except Blocked as blocked:
        return str(blocked), blocked.reason
    except Rejected as rejected:
        return str(rejected), Reason.FAILED


def _read(view: View, key: Key) -> Blueprint:
    if (cluster := view.cluster(key)) is None or (class_key := cluster.class_key) is None:
        raise Blocked(f"Cluster {key.name} has no topology")
    if (cls := view.get(ClusterClass, class_key)) is None:
        raise Blocked(f"ClusterClass {class_key} does not exist. Create it, or correct spec.topology.classRef")
    if keys.PAUSED in cls.annotations and cls.status.observed_generation != cls.metadata.generation:
        message = f"{cls} was edited while it is paused. To go on, remove its annotation {keys.PAUSED}"
        raise Blocked(message, Reason.CLASS_NOT_RECONCILED)
    if not variables.is_ready(cls):
        raise Blocked(f"The variables of {cls} are not ready. Its conditions say why", Reason.CLASS_NOT_RECONCILED)
    found = {ref: view.derive(_template, cls.namespace, ref) for ref in cls.template_refs().values()}
    ref = cls.spec.control_plane.template_ref
    served = view.derive(_served, ref.api_version, ref.kind.removesuffix("Template"))
    templates = {ref: each for ref, each in found.items() if not isinstance(each, str)}
    read = Blueprint.of(cluster, cls, templates, served.contract if served else contract.CONTRACTS[0])
    for needed in (ref for part in read.parts for ref in read.sources(part).values()):
        if needed not in templates:
            raise Blocked(f"{cls}: {found[needed]}")
    return read


def _template(view: View, namespace: str, ref: TemplateRef) -> Json | str:
    """A template, which all Clusters of the class share, or why it cannot be read."""
    try:
        found = stored(view, ref.api_version, ref.kind, Key(namespace, ref.name))
    except Blocked as blocked:
        return str(blocked)
    if found is None:
        return f"{ref.kind} {ref.name} does not exist in namespace {namespace}. Create it"
    body: Json = to_json(found.obj)
    return body


def _served(view: View, api_version: str, kind: str) -> ProviderKind | None:
    crd = view.definition(group_kind_of(api_version, kind))
    return contract.provider_kind_at(crd, api_version.rpartition("/")[2]) if crd else None
