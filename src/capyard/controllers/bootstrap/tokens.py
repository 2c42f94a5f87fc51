"""Keeps a bootstrap token valid in the workload cluster for as long as a host may still need it to join.

A token is first recorded in the KubeadmConfig's spec and only then created, so capyard never loses track of one.
"""

import string
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from capyard.api.bootstrap import KubeadmConfig, readable
from capyard.controllers.bootstrap.facts import Owner
from capyard.engine.context import StepContext
from capyard.engine.observations import Unknown, WorkloadRef
from capyard.engine.steps import Create, Patch, Step, Steps
from capyard.engine.view import View, by_provider_id
from capyard.kube.core import Secret
from capyard.kube.objects import Json, to_json
from capyard.kube.patches import merge_patch
from capyard.kube.selectors import field_is
from capyard.lifecycle import bootstrap_tokens

TTL = timedelta(minutes=15)

_TYPE = "bootstrap.kubernetes.io/token"
_ALPHABET = string.ascii_lowercase + string.digits


class TokenPlan(NamedTuple):
    """The steps that keep a token usable, and when to check it again."""

    steps: Steps = ()
    wake_at: datetime | None = None


def in_data(secret: Secret) -> list[str]:
    """The tokens that appear in a config's bootstrap data."""
    text = readable(secret.data.get("value", b""), secret.data.get("format", b"").decode(errors="replace"))
    return bootstrap_tokens.PATTERN.findall(text.decode(errors="replace"))


def was_erased(config: KubeadmConfig, secret: Secret) -> bool:
    """Whether the data has a token that the spec no longer has.

    `kubectl replace` causes this, and so does an apply that moves the manifest's `discovery.timeout` to v1beta2.
    """
    discovery = config.spec.join_configuration.discovery
    return discovery.file is None and not discovery.bootstrap_token.token and bool(in_data(secret))


@dataclass(frozen=True)
class Token:
    """A config's token, and its Secret in the workload cluster if it has been created there."""

    value: str = field(repr=False)
    target: WorkloadRef
    secret: Secret | None

    @property
    def expiry(self) -> datetime | None:
        """None for a token that never expires. That is the user's choice, and capyard leaves it so."""
        try:
            expiry = datetime.fromisoformat(self.secret.data["expiration"].decode()) if self.secret else None
        except (KeyError, ValueError):
            return None
        return expiry if expiry and expiry.tzinfo else None

    def keep_alive(self, owner: Owner, now: datetime) -> TokenPlan:
        """Creates the token, or extends it. It is extended early, so that it outlasts an outage."""
        if self.secret is None:
            why = f"create the bootstrap token of {owner}"
            return TokenPlan([Create(self._body(now), target=self.target, why=why)])
        due = self.expiry and self.expiry - TTL * 5 / 6
        if due is None or now < due:
            return TokenPlan(wake_at=due)
        patch = {"data": to_json(_expiration(now))}
        return TokenPlan([Patch(self.secret, patch, target=self.target, why=f"extend the bootstrap token of {owner}")])

    def _body(self, now: datetime) -> Json:
        public, private = self.value.encode().split(b".")
        data = {
            "token-id": public,
            "token-secret": private,
            "usage-bootstrap-signing": b"true",
            "usage-bootstrap-authentication": b"true",
            "auth-extra-groups": b"system:bootstrappers:kubeadm:default-node-token",
            "description": b"Made by capyard for a host to join with",
        }
        metadata = bootstrap_tokens.secret_key(self.value)._asdict()
        data |= _expiration(now)
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": _TYPE, "data": to_json(data)}


def find(view: View, config: KubeadmConfig, owner: Owner) -> Token | Unknown | None:
    """Looks the config's token up in the workload cluster. None if the config has no token."""
    if not (value := bootstrap_tokens.of(config)):
        return None
    if isinstance(workload := view.workload(owner.cluster), Unknown):
        return workload
    stored = workload.watch(Secret, bootstrap_tokens.NAMESPACE, fields=field_is("type", _TYPE))
    return (
        stored
        if isinstance(stored, Unknown)
        else Token(value, workload.target, stored.get(bootstrap_tokens.secret_key(value)))
    )


def may_yet_join(view: View, owner: Owner) -> bool:
    """Whether the owner's host still lacks its Node. A restore drops the status, so the Nodes are checked too."""
    if owner.has_its_nodes or isinstance(workload := view.workload(owner.cluster), Unknown):
        return False
    if not owner.provider_id:
        return True
    nodes = workload.nodes()
    return not isinstance(nodes, Unknown) and not nodes.lookup(by_provider_id, owner.provider_id)


def _expiration(now: datetime) -> dict[str, bytes]:
    return {"expiration": to_json(now + TTL).encode()}


@dataclass(frozen=True)
class RecordToken(Step):
    """Generates a token and writes it to the spec, along with whatever else the JoinConfiguration lacks."""

    config: KubeadmConfig = field(repr=False)
    join_configuration: Json = field(default_factory=dict)

    async def perform(self, io: StepContext) -> None:
        token = ".".join("".join(io.environment.chance.choice(_ALPHABET) for _ in range(length)) for length in (6, 16))
        patch = merge_patch(self.join_configuration, {"discovery": {"bootstrapToken": {"token": token}}})
        metadata = {"annotations": {bootstrap_tokens.GENERATED: "true"}}
        await io.cluster().patch(self.config, {"metadata": metadata, "spec": {"joinConfiguration": patch}})
