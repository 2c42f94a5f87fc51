"""Fields that the schemas accept, to stay compatible, but that capyard does not act on. None is ignored in silence."""

from typing import NamedTuple

from capyard.api.admission.checks import FieldWarning, Findings
from capyard.kube.admission import forbidden
from capyard.kube.objects import Json, dig


class _Unsupported(NamedTuple):
    kind: str
    field: str
    detail: str
    value: str | None = None
    """The one value that is refused, if others are fine."""


_NO_IGNITION = "capyard does not support Ignition yet; use cloud-config, which is the default"
_KUBEADM_CONFIG_SPECS = {
    "KubeadmConfig": "spec",
    "KubeadmConfigTemplate": "spec.template.spec",
    "KubeadmControlPlane": "spec.kubeadmConfigSpec",
}
_TABLE = (
    *(_Unsupported(kind, f"{spec}.format", _NO_IGNITION, "ignition") for kind, spec in _KUBEADM_CONFIG_SPECS.items()),
    *(_Unsupported(kind, f"{spec}.ignition", _NO_IGNITION) for kind, spec in _KUBEADM_CONFIG_SPECS.items()),
)


def unsupported(obj: Json, old: Json | None) -> Findings:
    """Refuses these fields. One that is stored already only warns, so that its object can still be paused or scaled."""
    for entry in _TABLE:
        if entry.kind != obj["kind"]:
            continue
        path = entry.field.split(".")
        if (value := dig(obj, *path)) is not None and entry.value in (None, value):
            yield (FieldWarning if value == dig(old, *path) else forbidden)(entry.field, entry.detail)
