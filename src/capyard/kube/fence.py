"""The rule by which an API server refuses a former leader's writes: as an admission policy, and in Python.

A write carries its term in an impersonation extra. The policy compares that with the Lease of the same name.
Writes that carry no term are never refused.
"""

from capyard.kube.election import Lease, Term
from capyard.kube.objects import Json, Kind

NAME = "capyard-fence"
EXTRA = "capyard.dev/term"

POLICY, BINDING = (
    Kind("admissionregistration.k8s.io", "v1", kind, plural, namespaced=False)
    for kind, plural in (
        ("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
        ("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    )
)

_REFUSAL = "this capyard no longer leads: the current term is "
_CARRIED = f"request.userInfo.extra['{EXTRA}'][0]"
_NAMES_THIS_LEASE = (
    f"has(request.userInfo.extra) && '{EXTRA}' in request.userInfo.extra"
    f" && {_CARRIED}.startsWith(params.metadata.name + '/')"
)
_STORED = (
    "params.metadata.name + '/' + string(params.spec.?leaseTransitions.orValue(0))"
    " + '/' + params.spec.?holderIdentity.orValue('')"
)
# A cluster's busiest writes, none of which a leader makes, are spared the cost.
_UNFENCED = {
    "": ["endpoints", "nodes", "nodes/*", "pods", "pods/*"],
    "apps": ["*/*"],
    "authentication.k8s.io": ["*"],
    "authorization.k8s.io": ["*"],
    "coordination.k8s.io": ["*"],
    "discovery.k8s.io": ["*"],
}


def refuses(term: Term | None, lease: Lease | None) -> bool:
    """Whether a write that carries `term` is refused while `lease` is stored under the term's key.

    A missing Lease refuses nothing, since a policy that denies for want of its parameter denies everybody.
    """
    return term is not None and lease is not None and not term.is_current(lease)


def carried(term: Term) -> str:
    """The extra's value."""
    return f"{term.lease.name}/{term.number}/{term.holder}"


def term_in_force(refusal: str) -> str | None:
    """The term that the server's refusal names as current, in the form of `carried`. None if it is not the fence's."""
    _, found, current = refusal.partition(_REFUSAL)
    return current if found else None


def specs(namespace: str, label: str) -> dict[Kind, Json]:
    """For the Leases in the namespace that have the label. With the server's defaults, so that they can be compared."""
    policy = {
        # With `Fail`, a server that has yet to load the Leases would refuse everybody's writes.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": Lease.KIND.api_version, "kind": Lease.KIND.kind},
        "matchConstraints": {
            "matchPolicy": "Exact",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [_rule("*", ["*/*"])],
            "excludeResourceRules": [_rule(group, resources) for group, resources in _UNFENCED.items()],
        },
        "matchConditions": [{"name": "carries-a-term-of-this-lease", "expression": _NAMES_THIS_LEASE}],
        "variables": [{"name": "current", "expression": _STORED}],
        "validations": [
            {
                "expression": f"{_CARRIED} == variables.current",
                "messageExpression": f"'{_REFUSAL}' + variables.current",
                "reason": "Forbidden",
            }
        ],
    }
    leases = {"namespace": namespace, "selector": {"matchExpressions": [{"key": label, "operator": "Exists"}]}}
    binding = {
        "policyName": NAME,
        "paramRef": leases | {"parameterNotFoundAction": "Allow"},
        "validationActions": ["Deny"],
    }
    return {POLICY: policy, BINDING: binding}


def _rule(group: str, resources: list[str]) -> Json:
    operations = ["CREATE", "UPDATE", "DELETE"]
    return {"apiGroups": [group], "apiVersions": ["*"], "operations": operations, "resources": resources, "scope": "*"}
