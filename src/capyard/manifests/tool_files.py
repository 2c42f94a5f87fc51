"""Recognises other tools' files, which often lie beside manifests and are not objects for an API server."""

import re
from pathlib import PurePath
from typing import Any, NamedTuple

from capyard.kube.objects import dig, group_of


class ToolFile(NamedTuple):
    """What another tool's file is, and what to do instead of passing it as a manifest."""

    what: str
    """Completes the sentence "This is ..."."""
    advice: str = "name the manifests without it"


_KUSTOMIZE = ToolFile("input for kustomize", "name its folder with -k, or pipe in the output of `kubectl kustomize`")
_HELM = ToolFile("part of a Helm chart", "pipe the output of `helm template` into this command")
_CLUSTERCTL = ToolFile("a file of clusterctl's")
_KUBECONFIG = ToolFile("a kubeconfig")

_BY_GROUP = {
    "kustomize.config.k8s.io": _KUSTOMIZE,
    "kind.x-k8s.io": ToolFile("a configuration of kind's"),
    "kubeadm.k8s.io": ToolFile("a configuration of kubeadm's"),
    "kubelet.config.k8s.io": ToolFile("a configuration of the kubelet's"),
    "audit.k8s.io": ToolFile("an audit policy"),
}
_BY_NAME = {
    r"kustomiz(ation|econfig)": _KUSTOMIZE,
    r"chart|(.+[-_.])?values([-_.].+)?": _HELM,
    r"clusterctl([-_.].+)?|metadata": _CLUSTERCTL,
}


def recognised(file_name: str, document: Any) -> ToolFile | None:
    """What a document is, if it is certainly not an object. A damaged object is never taken for a tool's file."""
    match document:
        case {"op": str(), "path": str()} | [{"op": str(), "path": str()}, *_]:
            return _KUSTOMIZE
        case {"kind": "Config", "clusters": _} | {"clusters": list(), "contexts": list()}:
            return _KUBECONFIG
        case {"releaseSeries": _}:
            return _CLUSTERCTL
        case {"apiVersion": str(api_version)} if group_of(api_version) in _BY_GROUP:
            return _BY_GROUP[group_of(api_version)]
        case {"kind": "Kustomization"} if "apiVersion" not in document:
            return _KUSTOMIZE
        case {"apiVersion": "v1" | "v2", "name": str(), "version": _} if "kind" not in document:
            return _HELM
        case dict() if not {"apiVersion", "kind"} & document.keys() and not dig(document, "metadata", "name"):
            stem = PurePath(file_name).stem.lower()
            return next((tool for pattern, tool in _BY_NAME.items() if re.fullmatch(pattern, stem)), None)
    return None
