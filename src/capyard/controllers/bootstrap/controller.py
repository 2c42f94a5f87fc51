"""Makes a KubeadmConfig's data once, and keeps its token alive until it has been used.

The data's Secret and the Machine's spec show whether the data has been made. The status does not: a restore drops it.
"""

from datetime import datetime

from capyard.api import conditions, contract
from capyard.api.bootstrap import KubeadmConfig
from capyard.api.cluster import Cluster
from capyard.controllers.bootstrap import data, lock, status, tokens
from capyard.controllers.bootstrap.facts import Owner, Refused, Waiting, owner_of
from capyard.controllers.bootstrap.tokens import TokenPlan
from capyard.engine.controller import Outcome
from capyard.engine.steps import Independent
from capyard.engine.view import View
from capyard.hold import custody, history
from capyard.kube.core import Secret
from capyard.lifecycle import bootstrap_tokens, kubeadm
from capyard.ownership import graph


def decide(config: KubeadmConfig, view: View, now: datetime, seed: int) -> Outcome:
    if config.deleting:
        return Outcome()
    owner, secret = owner_of(view, config), view.get(Secret, config.key)
    own_secret = secret if secret and graph.bears_uid(secret, config) else None
    if name := (owner and owner.data_secret_name) or (own_secret and own_secret.name):
        made = status.available(config, name, owner, now)
        # The status goes first and alone, so that it never waits for a workload cluster to answer.
        if owner is None or config.status.data_secret_name != name:
            return Outcome(status=made)
        try:
            steps, wake_at = _maintain_token(view, config, owner, own_secret, now)
        except Waiting as obstacle:
            steps, wake_at = _keep_alive(view, config, owner, now)
            made = status.outdated(config, obstacle, now)
        return Outcome(steps, made, wake_at)
    if owner is None and config.status.data_secret_name:
        return Outcome()
    return _make(view, config, owner, secret, now)


def _make(view: View, config: KubeadmConfig, owner: Owner | None, other: Secret | None, now: datetime) -> Outcome:
    """Makes the data, or says what it waits for. `other` is a Secret of the same name that is not this config's."""
    request = None
    try:
        if other is not None:
            raise Waiting(
                f"Secret {other.name}, where the data goes, is another object's. Unless it is about to be collected, "
                "give this KubeadmConfig another name",
                "DataSecretGenerationFailed",
            )
        request = _request(view, config, owner)
        steps = data.join(view, request, now) if _is_initialized(request.cluster) else data.init(view, request)
    except Waiting as obstacle:
        steps = lock.release(view, request.cluster, config, request.owner, stuck=True) if request else []
        return Outcome(steps, status.waiting(config, obstacle, request, now))
    if release := lock.release(view, request.cluster, config, request.owner, stuck=False):
        steps = [Independent([steps, release])]
    return Outcome(steps, status.waiting(config, Waiting("The data is being made"), request, now))


def _request(view: View, config: KubeadmConfig, owner: Owner | None) -> data.Request:
    """Collects what the data is made from. Raises Waiting if it must not be made yet."""
    # Until the label is there, neither a pause nor a hold of the Cluster would reach this config.
    if owner is None or contract.cluster_name(config) != owner.cluster.name:
        raise Waiting("Waiting for a Machine or a MachinePool to refer to this KubeadmConfig", "WaitingForOwner")
    try:
        kubeadm.api_version(owner.version)
    except ValueError as error:
        raise Refused(f"kubeadm's format depends on the version of {owner}, but {error}. Set another") from None
    cluster = view.cluster(owner.cluster)
    if cluster is None:
        raise Waiting(f"Waiting for Cluster {owner.cluster.name} to exist", "WaitingForClusterInfrastructure")
    if owner.deleting or cluster.deleting:
        raise Waiting(f"No data is made while {owner} or its Cluster is being deleted", "Deleting")
    if not cluster.status.initialization.infrastructure_provisioned:
        raise Waiting(f"Waiting for the infrastructure of Cluster {cluster.name}", "WaitingForClusterInfrastructure")
    if not owner.is_control_plane and not _is_initialized(cluster):
        raise Waiting(f"Waiting for the control plane of Cluster {cluster.name} to be initialised")
    return data.Request(config, owner, cluster, data.keys_for(view, cluster, config, owner))


def _is_initialized(cluster: Cluster) -> bool:
    reported = conditions.is_true(cluster.status.conditions, "ControlPlaneInitialized")
    return history.was_initialized(cluster) or (reported and not custody.starts_anew(cluster))


def _maintain_token(view: View, config: KubeadmConfig, owner: Owner, secret: Secret | None, now: datetime) -> TokenPlan:
    """Keeps the token usable once the data exists. Raises Waiting if a pool's data must be renewed, but cannot be."""
    erased = owner.is_pool and secret is not None and tokens.was_erased(config, secret)
    if owner.deleting or not (erased or bootstrap_tokens.of(config)):
        return TokenPlan()
    if not owner.is_pool and owner.has_its_nodes:
        return TokenPlan()
    cluster = view.cluster(owner.cluster)
    if cluster is None or cluster.deleting or not _is_initialized(cluster):
        return TokenPlan()
    if erased:
        return TokenPlan(data.join(view, _request(view, config, owner), now, secret))
    if owner.is_pool and secret:
        return _rotate(view, config, owner, secret, now)
    return _keep_alive(view, config, owner, now) if tokens.may_yet_join(view, owner) else TokenPlan()


def _keep_alive(view: View, config: KubeadmConfig, owner: Owner, now: datetime) -> TokenPlan:
    token = tokens.find(view, config, owner)
    return token.keep_alive(owner, now) if isinstance(token, tokens.Token) else TokenPlan()


def _rotate(view: View, config: KubeadmConfig, owner: Owner, secret: Secret, now: datetime) -> TokenPlan:
    """Replaces a pool's token regularly, since a pool may start a host at any time and no token should live long.

    A rotation has two halves: a new token is recorded in the spec, and then the data is made again with it.
    """
    if not isinstance(token := tokens.find(view, config, owner), tokens.Token):
        return TokenPlan()
    in_data = tokens.in_data(secret)
    if token.value not in in_data:
        # The second half of a rotation. Data with no token at all was not made by capyard.
        if in_data:
            return TokenPlan(data.join(view, _request(view, config, owner), now, secret))
        return token.keep_alive(owner, now)
    if token.secret is not None:
        if not owner.has_its_nodes or token.expiry is None:
            return token.keep_alive(owner, now)
        if now < (due := token.expiry - tokens.TTL / 2):
            return TokenPlan(wake_at=due)
    # The old token is given up only once it is certain that the data can be made again.
    data.join(view, _request(view, config, owner), now, secret)
    return TokenPlan([tokens.RecordToken(config, why=f"replace the bootstrap token of {owner}")])
