"""The codes, which scripts rely on and docs/reference/doctor.md lists, and what a check reports."""

from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import NamedTuple

from capyard.kube.objects import OwnerReference
from capyard.ownership.links import Ref

FIX = "Run `capyard doctor --fix`."


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Code(Enum):
    """A code's name, its severity and its consequence."""

    OWNER_MISSING = (
        "OwnerMissing",
        Severity.ERROR,
        "Its owner neither deletes it nor takes it along in a move, and a provider ignores an object that has none.",
    )
    OWNER_WRONG = (
        "OwnerWrong",
        Severity.ERROR,
        "It is deleted with the wrong object, and the right one may make another in its place.",
    )
    OWNER_DEAD = (
        "OwnerUIDDead",
        Severity.ERROR,
        "The garbage collector deletes an object with no live owner. For a Machine or its parts, the host goes too.",
    )
    OWNER_UNSERVED = (
        "OwnerVersionUnserved",
        Severity.ERROR,
        "The garbage collector cannot follow the reference, so the object outlasts its owner.",
    )
    OWNER_RETIRING = (
        "OwnerVersionRetiring",
        Severity.WARNING,
        "Once that version is no longer served, the garbage collector cannot follow the reference.",
    )
    BOOTSTRAP_SECRET_TAKEN = (
        "BootstrapSecretTaken",
        Severity.ERROR,
        "Upstream's bootstrap controller fails on every reconcile of that config, and the Secret outlasts its Machine.",
    )
    CA_ON_MACHINE = (
        "CADiesWithMachine",
        Severity.ERROR,
        "Deleting or replacing that Machine deletes the cluster's keys, and no machine can join after that.",
    )
    FINALIZER_MISSING = (
        "FinalizerMissing",
        Severity.ERROR,
        "If deleted, it vanishes at once: nothing is drained or removed in order, and hosts can be left running.",
    )
    ORPHAN = (
        "Orphan",
        Severity.WARNING,
        "Nothing updates or deletes it. A host that it stands for runs on, and it can block its cluster's deletion.",
    )
    DANGLING = (
        "DanglingReference",
        Severity.ERROR,
        "What depends on the missing object cannot be reconciled, so machines are not made, repaired or deleted.",
    )
    KEYS_MISSING = (
        "ClusterSecretMissing",
        Severity.ERROR,
        "The cluster cannot be managed without it. Its provider may make new keys, which no machine trusts.",
    )
    SECRET_MISSING = (
        "SecretMissing",
        Severity.ERROR,
        "Whatever needs it next, such as a new machine, an add-on or a call to the provider, fails.",
    )
    PROVIDER_DOWN = (
        "ProviderDown",
        Severity.ERROR,
        "Its hosts are not made, repaired or deleted, and its webhooks refuse every change to its objects.",
    )
    EXTENSION_MISSING = (
        "ExtensionMissing",
        Severity.ERROR,
        "Whatever needs its patches or its hooks waits, such as an upgrade or a deletion.",
    )
    EXTENSION_DOWN = (
        "ExtensionDown",
        Severity.ERROR,
        "Whatever needs its patches or its hooks waits, in every cluster that it serves.",
    )
    EXTENSION_CA_MISSING = (
        "ExtensionCAMissing",
        Severity.WARNING,
        "The CA bundle is not renewed, so calls fail once the extension has a certificate from another authority.",
    )
    EXTENSION_CHANGED = (
        "ExtensionChanged",
        Severity.WARNING,
        "No change to the cluster's topology takes effect, not even one of replicas.",
    )
    TOPOLOGY_FAILED = (
        "TopologyNotReconciled",
        Severity.ERROR,
        "No change to the cluster's topology or its class takes effect, not even one of replicas.",
    )
    TOPOLOGY_UNREFERENCED = (
        "TopologyReferenceMissing",
        Severity.ERROR,
        "Upstream makes a second InfraCluster and control plane, and so replaces the cluster's hosts.",
    )
    TOPOLOGY_DUPLICATE = (
        "TopologyDuplicate",
        Severity.ERROR,
        "Both may have hosts, or take each other's. Two for one entry of the workers also stop the topology.",
    )
    PATCH_UNSTABLE = (
        "PatchUnstable",
        Severity.WARNING,
        "Upstream replaces the Machines of the class's clusters whenever the result changes.",
    )
    UPDATE_STUCK = (
        "InPlaceUpdateStuck",
        Severity.WARNING,
        "The Machine counts as unavailable, so its rollout goes no further, and its host may be half updated.",
    )
    ADDRESS_DUPLICATE = (
        "AddressDuplicate",
        Severity.ERROR,
        "Two hosts answer at one address, so connections to either can fail.",
    )
    CERTIFICATE_EXPIRED = (
        "CertificateExpired",
        Severity.ERROR,
        "Every connection that rests on it is refused.",
    )
    CERTIFICATE_EXPIRING = (
        "CertificateExpiring",
        Severity.WARNING,
        "From then on, every connection that rests on it is refused.",
    )
    CERTIFICATE_UNREADABLE = (
        "CertificateUnreadable",
        Severity.ERROR,
        "No machine can join, and no kubeconfig can be renewed.",
    )
    VERSION_DOWNGRADE = (
        "VersionDowngrade",
        Severity.ERROR,
        "Upstream replaces the Machines with older ones, which may be unable to read what the cluster has stored.",
    )
    RELEASE_MISSING = (
        "ReleaseMissing",
        Severity.WARNING,
        "Without its Release and its RolloutPolicy, a restored cluster cannot tell which changes are to wait.",
    )
    ROLLOUT_HALTED = (
        "RolloutHalted",
        Severity.WARNING,
        "No change reaches the Clusters in the same wave or in a later one.",
    )
    UPGRADE_UNFINISHED = (
        "UpgradeUnfinished",
        Severity.WARNING,
        "Its workers stay behind the control plane, and kubeadm cannot join new ones of their version.",
    )
    VERSION_SPELLING = (
        "VersionSpelling",
        Severity.WARNING,
        "Upstream compares versions as text and adds the v at the next edit, so even scaling can replace machines.",
    )
    DELETION_STUCK = (
        "DeletionStuck",
        Severity.WARNING,
        "It stays, with any host that it stands for, and so does whatever waits for it.",
    )
    MACHINE_WITHOUT_NODE = (
        "MachineWithoutNode",
        Severity.WARNING,
        "It counts as a replica but runs no Pods, and can stall a rollout.",
    )
    NODE_WITHOUT_MACHINE = (
        "NodeWithoutMachine",
        Severity.WARNING,
        "Its host is not upgraded, health-checked or deleted with the cluster.",
    )

    def __init__(self, text: str, severity: Severity, consequence: str) -> None:
        self.text, self.severity, self.consequence = text, severity, consequence


class Flaw(StrEnum):
    """What is wrong with an owner reference, as the page draws it."""

    MISSING = "missing"
    WRONG = "wrong"
    OUTDATED = "outdated"


class Edge(NamedTuple):
    """An owner reference that is, or should be, there."""

    owner: Ref
    child: Ref
    flaw: Flaw


class Repair(NamedTuple):
    """A change to the metadata of a finding's object."""

    remove: tuple[OwnerReference, ...] = ()
    add: tuple[OwnerReference, ...] = ()
    finalizer: str = ""
    labels: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem with one object. `repair` is set if `--fix` can cure it."""

    code: Code
    subject: Ref
    message: str
    cure: str = FIX
    repair: Repair | None = None
    edges: tuple[Edge, ...] = ()
    about: Ref | None = None
    """An object of the same cluster, where the subject does not exist in the management cluster."""
