"""Which providers a snapshot's objects need, and how a target falls short of that."""

from collections.abc import Iterator, Sequence

from capyard.api import keys, versions
from capyard.api.inventory import CORE_PROVIDERS, ProviderName, ProviderVersion, init_command
from capyard.snapshot.model import Snapshot


def needed(snapshot: Snapshot) -> list[ProviderVersion]:
    """The recorded providers, but for those whose kinds have no object here.

    A backup that records none, such as Velero's, may still name them in the labels of its CRDs, without versions.
    """
    labels = {
        kind: crd.labels.get(keys.PROVIDER, "")
        for kind, crd in snapshot.definitions.items()
        if keys.PROVIDER_API not in crd.labels
    }
    used = {labels.get(kind, "") for kind in {saved.ref.kind for saved in snapshot.objects}}
    unused = set(labels.values()) - used
    # What came from a file is there for another provider's sake, as ORC is for OpenStack's.
    recorded = [each for each in snapshot.providers if each.from_file or str(each.provider) not in unused]
    others = map(ProviderName.of_label, sorted(used - {str(each.provider) for each in recorded}))
    return recorded + [ProviderVersion(type=p.type, name=p.name) for p in others if p and p not in CORE_PROVIDERS]


def advice(wanted: Sequence[ProviderVersion], present: Sequence[ProviderVersion], target: str) -> Iterator[str]:
    """Says which commands would give the target the providers that it lacks, at versions that are not older."""
    has = {each.provider: each.version for each in present}
    if lacking := [each for each in wanted if each.provider not in has]:
        yield f"{target} lacks {', '.join(map(str, lacking))}; run `{init_command(lacking)}` there"
    for each in wanted:
        if (version := has.get(each.provider)) and versions.sort_key(version) < versions.sort_key(each.version):
            how = f"{each.provider} --components FILE" if each.from_file else f"{each.provider}:{each.version}"
            yield (
                f"{target} has {each.provider} {version}, which may drop fields that {each.version} wrote; "
                f"run `capyard upgrade provider {how}` there"
            )
