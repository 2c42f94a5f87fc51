"""Where the next Machine goes, which one leaves first, and which should lead etcd."""

from collections import Counter
from collections.abc import Iterable

from capyard.api import in_place, keys
from capyard.controllers.controlplane.facts import Facts
from capyard.controllers.controlplane.replica import Replica
from capyard.lifecycle import machine_counts


def next_domain(facts: Facts) -> str:
    """The failure domain with the fewest Machines. Outdated ones are about to leave, so they only break ties."""
    up_to_date, total = _count(each for each in facts.staying if not each.differences), _count(facts.staying)
    return min(_domains(facts), key=lambda name: (up_to_date[name], total[name], name), default="")


def next_to_leave(facts: Facts) -> Replica:
    """Of the first group that has any Machine, the oldest in the fullest failure domain."""
    annotated = [each for each in facts.staying if keys.DELETE_MACHINE in each.machine.annotations]
    group = (
        [each for each in annotated if each.differences]
        or annotated
        or [each for each in facts.outdated if each.problems]
        or facts.outdated
        # Any other choice would wait for this one to recover.
        or [each for each in facts.staying if each.problems]
        or facts.staying
    )
    domains, eligible, total = _domains(facts), _count(group), _count(facts.staying)

    def rank(replica: Replica) -> tuple[object, ...]:
        domain = replica.machine.spec.failure_domain
        # A Machine outside the known domains sorts first.
        fullness = (-eligible[domain], -total[domain]) if domain in domains else ()
        return fullness, replica.age_rank

    return min(group, key=rank)


def leader_candidates(facts: Facts) -> tuple[int, ...]:
    """The IDs of the members that could lead etcd, starting with those that are likely to stay longest."""

    def rank(replica: Replica) -> tuple[object, ...]:
        machine = replica.machine
        healthy = not replica.problems, not (machine_counts.is_unhealthy(machine) or in_place.is_updating(machine))
        return *healthy, keys.DELETE_MACHINE not in machine.annotations, not replica.differences, replica.age_rank

    return tuple(each.member.id for each in sorted(facts.staying, key=rank, reverse=True) if each.member)


def _domains(facts: Facts) -> list[str]:
    return [each.name for each in facts.cluster.status.failure_domains if each.control_plane] if facts.cluster else []


def _count(replicas: Iterable[Replica]) -> Counter[str]:
    return Counter(each.machine.spec.failure_domain for each in replicas)
