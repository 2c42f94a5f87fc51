"""Kinds of providers that capyard has never heard of."""

from tests.support.account import aggregated_role
from tests.support.views import crd_of


def install(kube, api_version, kind, contract):
    crd = crd_of(api_version, kind, contract)
    del crd["status"]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd["spec"]["versions"][0] |= {"schema": schema, "subresources": {"status": {}}}
    kube.apply(aggregated_role(crd["spec"]["group"]), crd)
    kube.wait(lambda: kube.list(f"{api_version}/{kind}") == [])
    return crd["metadata"]["name"]
