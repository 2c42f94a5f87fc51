"""RolloutPolicy and Release: capyard's own kinds, which say when a change may replace a cluster's Machines."""

import json
from datetime import datetime
from typing import Annotated

from msgspec import field

from capyard.api.common import Conditions, LabelSelector
from capyard.api.schema import Schema, Text1K, Text253, Text256
from capyard.kube.objects import Kind, Model, ObjectMeta, Resource
from capyard.kube.selectors import selector_of

GROUP = "capyard.dev"
TOPOLOGY = "topology"
"""The name under which a Release keeps the values of its Cluster's topology."""
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_TimeOfDay = Annotated[str, Schema(pattern=r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$")]
_Seconds = Annotated[int, Schema(minimum=0)]


class Window(Model):
    """A time of the week in which rollouts may run."""

    days: Annotated[
        tuple[Annotated[str, Schema(enum=(*DAYS, *(day[:3] for day in DAYS)))], ...],
        Schema("The days on which it opens, such as Saturday or Sat. Default: every day.", length=(1, 7)),
    ] = ()
    start: Annotated[_TimeOfDay, Schema('When it opens, such as "22:00".')]
    end: Annotated[_TimeOfDay, Schema("When it closes. A time that is not after start is on the next day.")]


class Freeze(Model):
    """A period in which no rollout runs, whatever the windows say."""

    start: Annotated[datetime, Schema("When it begins.")]
    end: Annotated[datetime, Schema("When it ends.")]
    reason: Annotated[Text256, Schema("Why, to be shown on the Clusters that wait.")] = ""


class Wave(Model):
    """The Clusters that get a change together."""

    name: Annotated[str, Schema("A name for messages, such as canary.", length=(1, 63))]
    selector: Annotated[LabelSelector, Schema("Tests a Cluster's labels. Default: any Cluster.")] = LabelSelector()


class RolloutPolicySpec(Model):
    """Which Clusters the policy is for, and when their turn comes."""

    cluster_selector: Annotated[LabelSelector, Schema("Tests a Cluster's labels. {} selects every Cluster.")]
    namespaces: Annotated[
        tuple[Text253, ...], Schema("Selects only Clusters in these namespaces. Default: all.", length=(1, 1000))
    ] = ()
    time_zone: Annotated[Text256, Schema("The windows' time zone, such as Europe/Berlin.", default="UTC")] = "UTC"
    windows: Annotated[tuple[Window, ...], Schema("When rollouts may run. Default: always.", length=(1, 50))] = ()
    freezes: Annotated[tuple[Freeze, ...], Schema("When no rollout may run.", length=(1, 200))] = ()
    waves: Annotated[
        tuple[Wave, ...],
        Schema(
            "In order. A Cluster is in the first wave that selects it. Those that none selects come last.",
            length=(1, 50),
            merge=("name",),
        ),
    ] = ()
    soak_seconds: Annotated[
        _Seconds, Schema("How long a Cluster must stay Available after its rollout before later waves go.", default=0)
    ] = 0
    settle_seconds: Annotated[
        _Seconds, Schema("How long a change in a later wave waits for the same change in earlier ones.", default=60)
    ] = 60
    progress_deadline_seconds: Annotated[
        _Seconds, Schema("A rollout has failed if no Machine becomes ready for this long.", minimum=1, default=1800)
    ] = 1800
    max_concurrent: Annotated[
        int | None, Schema("How many Clusters may roll out at once. Default: no limit.", minimum=1)
    ] = None


class RolloutPolicyStatus(Model):
    """How far the selected Clusters have come."""

    conditions: Conditions = ()
    clusters: Annotated[int | None, Schema("How many Clusters the policy selects.")] = None
    waiting: Annotated[int | None, Schema("How many have a change that waits for its turn.")] = None
    rolling: Annotated[int | None, Schema("How many are rolling out.")] = None
    soaking: Annotated[int | None, Schema("How many have rolled out, and are in their soak time.")] = None
    failed: Annotated[int | None, Schema("How many have failed, and halt the others.")] = None


class RolloutPolicy(Resource):
    """Holds back changes that replace Machines, until a window is open and earlier waves have passed."""

    KIND = Kind(GROUP, "v1alpha1", "RolloutPolicy", "rolloutpolicies", namespaced=False)

    metadata: Annotated[ObjectMeta, Schema(required=True)] = ObjectMeta()
    spec: RolloutPolicySpec
    status: RolloutPolicyStatus = RolloutPolicyStatus()

    def selects(self, cluster: Resource) -> bool:
        in_scope = not self.spec.namespaces or cluster.namespace in self.spec.namespaces
        return in_scope and selector_of(self.spec.cluster_selector).matches(cluster.labels)


class Membership(Model):
    """A policy that selects the Cluster."""

    policy: Annotated[str, Schema("The RolloutPolicy's name.")]
    wave: Annotated[str, Schema("The Cluster's wave. Absent if it is in none.")] = ""


class Pending(Model):
    """A change that waits for its turn."""

    id: Annotated[str, Schema("A hash of the values that differ.")]
    since: Annotated[datetime, Schema("When they were first asked for.")]
    changes: Annotated[tuple[str, ...], Schema("The first few fields that differ.")] = ()
    fault: Annotated[str, Schema("Why the Cluster's class cannot be read, if it cannot. Nothing is released then.")] = (
        ""
    )


class Progress(Model):
    """The rollout of the released values. It is removed once the soak time is over."""

    started_at: Annotated[datetime, Schema("When they were released.")]
    finished_at: Annotated[datetime | None, Schema("Since when every Machine has been up to date and available.")] = (
        None
    )
    revert: Annotated[str, Schema("The hash of the change that would undo it, which waits for nothing.")] = ""
    is_urgent: Annotated[bool, Schema("Whether it goes on outside the windows.")] = False


class Halt(Model):
    """A failed rollout, which stops the Clusters in its own wave and in later ones."""

    id: Annotated[str, Schema("The hash of the change that failed.")]
    at: Annotated[datetime, Schema("When it failed.")]
    message: Annotated[Text1K, Schema("What went wrong.")]
    halts_before: Annotated[
        datetime | None,
        Schema("Set once the Cluster has been changed again. Only changes older than this stay halted."),
    ] = None


class ReleaseSpec(Model):
    """What has been released, and how that went. None of it is in a status, which a restore would drop."""

    cluster_uid: Annotated[str, Schema("The Cluster's UID when its policies were last seen. A restore changes it.")]
    policies: Annotated[tuple[Membership, ...], Schema("The policies that select the Cluster.")] = ()
    id: Annotated[str, Schema("The hash of the last change that was released.")]
    values: Annotated[dict[str, str], Schema("The released values of each object, as JSON.")] = field(
        default_factory=dict
    )
    pending: Pending | None = None
    progress: Progress | None = None
    halt: Halt | None = None


class Release(Resource):
    """The values from which a cluster's Machines are made while a change waits. Only capyard writes it."""

    KIND = Kind(GROUP, "v1alpha1", "Release", "releases")

    metadata: Annotated[ObjectMeta, Schema(required=True)] = ObjectMeta()
    spec: ReleaseSpec

    def version_of(self, subject: str) -> str:
        """The released Kubernetes version of a control plane or of the topology. Empty if there is none."""
        fields = json.loads(self.spec.values.get(subject, "{}"))
        return str(fields.get("spec.version") or fields.get("version") or "")
