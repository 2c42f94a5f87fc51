"""Which runtime extensions a snapshot's clusters need. An ExtensionConfig is in no namespace, and has no owner."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from capyard.api import hooks, keys, reliance
from capyard.api.clusterclass import ClusterClass
from capyard.api.conversion import to_current
from capyard.api.extension import ExtensionConfig, ca_secret_of
from capyard.kube.objects import Json, Key, Resource, dig
from capyard.ownership.links import CLUSTER, SECRET, Link, Ref

EXTENSION = ExtensionConfig.KIND.group_kind
NAME_LABEL = "kubernetes.io/metadata.name"


def links_of(holder: Resource, spec: Any) -> Iterator[Link]:
    """From a class to the extensions that it names, from a Cluster to those it remembers, and from one to its CA."""
    annotations = ("metadata", "annotations")
    if holder.group_kind == CLUSTER:
        yield from (_link((*annotations, keys.EXTENSIONS), name) for name in reliance.remembered(holder))
    elif holder.group_kind == EXTENSION and (secret := ca_secret_of(holder)):
        # The spec keeps the bundle, so the extension works without the Secret.
        yield Link((*annotations, keys.INJECT_CA), Ref(SECRET, secret), certain=False)
    elif holder.group_kind == ClusterClass.KIND.group_kind:
        patches = dig(spec, "patches")
        parts = [("patches", each) for each in patches] if isinstance(patches, list) else []
        for field, part in (*parts, ("upgrade", dig(spec, "upgrade"))):
            yield from (_link(("spec", field, "external"), name) for name in sorted(_named_in(dig(part, "external"))))


def decoded(bodies: Iterable[Json]) -> Iterator[ExtensionConfig]:
    """Saved ExtensionConfigs of any version, but for those that cannot be read."""
    for body in bodies:
        with suppress(msgspec.ValidationError):
            yield msgspec.convert(to_current(body).obj, ExtensionConfig)


def has_hooks_for(config: ExtensionConfig, namespace: str, labels: Mapping[str, str], *, has_topology: bool) -> bool:
    """Whether the extension is called for a Cluster without being named by its class, or is unknown and may be."""
    called = hooks.IN_PLACE | (hooks.LIFECYCLE if has_topology else frozenset())
    served = {each.request_hook.hook for each in config.status.handlers}
    is_called = bool(served & called) if served else has_topology
    return is_called and config.selects({NAME_LABEL: namespace, **labels})


def _named_in(external: object) -> set[str]:
    handlers = (value for key, value in external.items() if key.endswith("Extension")) if type(external) is dict else ()
    return {name for each in handlers if keys.is_dns_label(name := str(each).partition(".")[2])}


def _link(path: tuple[str, ...], config: str) -> Link:
    return Link(path, Ref(EXTENSION, Key("", config)), certain=True)
