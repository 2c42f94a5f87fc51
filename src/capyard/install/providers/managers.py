"""What runs a provider's managers: a cluster's own Nodes, or the embedded plane's supervisor."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from capyard.api import keys
from capyard.api.inventory import ProviderName
from capyard.errors import BadInput, Failure
from capyard.install.providers import components
from capyard.kube.api import Api, KubeError, Query
from capyard.kube.core import Pod
from capyard.kube.objects import Json, Unstructured, dig
from capyard.kube.paths import object_path
from capyard.query import providers, waiting
from capyard.query.waiting import Awaited


class Runner(Protocol):
    """Each call takes a provider's label."""

    async def prepare(self, objects: Mapping[str, list[Json]], /) -> None:
        """Fetches and checks what the providers' components need in order to run. It changes nothing."""

    async def start(self, provider: str, /, *, timeout: float) -> None:
        """Returns once the managers of the applied components are ready. Raises Failure."""

    async def undo(self, provider: str, /) -> None:
        """Takes back `start`, after the earlier objects have been put back."""

    async def remove(self, provider: str, /) -> None:
        """Forgets a provider whose Deployments have been deleted."""


class Nodes:
    """The runner of any cluster but the embedded plane. Kubernetes does the work, so this only waits."""

    def __init__(self, api: Api, *, wait: bool = True) -> None:
        self._api, self._wait = api, wait

    async def prepare(self, objects: Mapping[str, list[Json]], /) -> None:
        pass

    async def start(self, provider: str, /, *, timeout: float) -> None:
        if self._wait:
            await wait_until_ready(self._api, provider, timeout)

    async def undo(self, provider: str, /) -> None:
        pass

    async def remove(self, provider: str, /) -> None:
        pass


async def wait_until_ready(api: Api, provider: str, timeout: float) -> None:
    """Waits until every Deployment of a provider has rolled out. Raises Failure with what holds it up."""
    query = Query(providers.DEPLOYMENT, labels=f"{keys.PROVIDER}={provider}")
    pending: list[Unstructured] = []

    def judge(stores: waiting.Stores) -> list[Awaited]:
        pending[:] = [each for each in stores[query] if not has_rolled_out(each)]
        return [Awaited(provider, not pending or any(map(_has_given_up, pending)), "")]

    unanswered = await waiting.wait(api, [query], judge, lambda _: None, timeout)
    lines = [f"  Deployment {e.key} {providers.state_of(e)}{await _pod_trouble(api, e)}" for e in pending]
    if lines := lines or [f"  {each.subject}: {each.state}" for each in unanswered]:
        within = f" within {timeout:g} s" if unanswered else ""
        raise Failure("\n".join([f"The manager of {provider} did not start{within}:", *lines]))


def has_rolled_out(deployment: Unstructured) -> bool:
    """Whether only replicas of the current template are left, and all are available."""
    wanted, counts = deployment.spec.get("replicas", 1), ("replicas", "updatedReplicas", "availableReplicas")
    return _is_observed(deployment) and all(deployment.status.get(name, 0) == wanted for name in counts)


def _is_observed(deployment: Unstructured) -> bool:
    return bool(deployment.status.get("observedGeneration", 0) >= deployment.metadata.generation)


def _has_given_up(deployment: Unstructured) -> bool:
    conditions = {(each.get("type"), each.get("status")) for each in deployment.status.get("conditions", ())}
    return _is_observed(deployment) and ("Progressing", "False") in conditions


async def _pod_trouble(api: Api, deployment: Unstructured) -> str:
    """Why a Pod does not start. The roll-back deletes it, so the user could not look afterwards."""
    labels = ",".join(f"{k}={v}" for k, v in (dig(deployment.spec, "selector", "matchLabels") or {}).items())
    for pod in (await api.list(Query(Pod.KIND, deployment.namespace, labels))).decode(Pod):
        waits = [each.state.waiting for each in pod.status.container_statuses if each.state.waiting]
        unmet = [each for each in pod.status.conditions if each.status == "False"]
        if causes := [f"{each.reason}: {each.message}" for each in waits or unmet]:
            return f". Pod {pod.name}: {causes[0].rstrip(': ')}{await _last_words(api, pod)}"
    return ""


async def _last_words(api: Api, pod: Pod) -> str:
    """The end of the log of a container that has exited, as indented lines."""
    for container in pod.status.container_statuses:
        if container.last_state.terminated:
            path = f"{object_path(Pod.KIND, pod.key)}/log?container={container.name}&previous=true&tailLines=3"
            with suppress(KubeError):
                log = (await api.request("GET", path, timeout=10)).decode(errors="replace")
                return "".join(f"\n    {line}" for line in log.splitlines())
    return ""


def environment(flags: Sequence[str]) -> dict[str, str]:
    """Reads `--env`. A name alone takes its value from this environment, which keeps it off the process list."""
    found = {}
    for flag in flags:
        name, has_value, value = flag.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise BadInput("--env takes NAME or NAME=VALUE, where NAME has only letters, digits and underscores.")
        if not has_value and name not in os.environ:
            raise BadInput(f"--env {name}: that variable is not set.")
        found[name] = value if has_value else os.environ[name]
    return found


def environment_secret(provider: ProviderName) -> str:
    return f"capyard-{provider}-env"


def with_environment(
    objects: list[Json], provider: ProviderName, namespace: str, env: Mapping[str, bytes]
) -> list[Json]:
    """Gives every container these variables through a Secret, so that no Deployment shows their values."""
    secret = environment_secret(provider)
    for container in components.containers(objects):
        kept = [each for each in container.get("env", ()) if dig(each, "name") not in env]
        added = [{"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}} for name in env]
        container["env"] = [*added, *kept]
    data = {name: base64.b64encode(value).decode() for name, value in env.items()}
    metadata = {"namespace": namespace, "name": secret}
    return [*objects, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}]
