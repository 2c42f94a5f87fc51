"""Computes how many replicas each of a deployment's sets should have next. It sees only numbers."""

from collections.abc import Sequence
from typing import NamedTuple


class Limits(NamedTuple):
    """The deployment's replicas, with `maxSurge` and `maxUnavailable` as numbers."""

    replicas: int
    surge: int = 0
    unavailable: int = 0

    @property
    def least_available(self) -> int:
        return self.replicas - self.unavailable


class Size(NamedTuple):
    """One MachineSet, as numbers."""

    desired: int
    machines: Sequence[bool] = ()
    """Whether each Machine is available, in the order in which the set would delete them."""
    deleting: int = 0
    annotated: int = 0
    """How many Machines have the annotation `delete-machine`, and are not yet being deleted."""
    lowered_by: int = 0
    """How far the deployment's replicas have been lowered since this set was last updated."""

    @property
    def staying(self) -> int:
        return len(self.machines) - self.deleting

    @property
    def annotated_surplus(self) -> int:
        """How many annotated Machines the set has been scaled down for, and has yet to delete."""
        return min(self.annotated, max(0, self.staying - self.desired))

    @property
    def peak(self) -> int:
        """How much of the surge limit the set uses. Machines count while they are going, and before they are made."""
        return max(self.desired, len(self.machines))

    def available_at(self, replicas: int) -> int:
        """How many available Machines would be left if the set were scaled to `replicas`."""
        return sum(self.machines[max(0, len(self.machines) - replicas) :])


class Plan(NamedTuple):
    """The next replicas of the current set, and of each old one."""

    current: int
    old: list[int]


def without_annotated(sets: Sequence[Size]) -> list[Size]:
    """Takes a lowering of the deployment's replicas from the sets that have Machines annotated `delete-machine`.

    The autoscaler drains a Node, annotates its Machine and lowers the replicas, and no other Machine may go instead.
    """
    if len(sets) < 2:
        return list(sets)  # One set alone deletes its annotated Machines first anyway.
    # The sets are patched one by one, so some may already have taken their share.
    left = max(each.lowered_by for each in sets) - sum(each.annotated_surplus for each in sets if not each.lowered_by)
    result = []
    for each in sets:
        taken = max(0, min(left, each.annotated - each.annotated_surplus)) if each.lowered_by else 0
        # A set counts Machines that are going, or still to be made, towards a scale-down before any other.
        result.append(each._replace(desired=min(each.desired, each.staying) - taken) if taken else each)
        left -= taken
    return result


def rolling_update(limits: Limits, current: Size, old: Sequence[Size]) -> Plan:
    """Grows the current set within the surge, and shrinks the `old` ones, oldest first, within the availability."""
    grown = _current_replicas(limits, current, sum(each.peak for each in old))
    sizes = [each.desired for each in old]
    available = current.available_at(grown) + sum(each.available_at(each.desired) for each in old)
    still_going = sum(each.peak - each.desired for each in (current, *old))
    # How many old Machines may go. Only available new Machines raise it, so a bad template cannot remove all old ones.
    budget = current.available_at(grown) + sum(sizes) - still_going - limits.least_available

    # The first pass removes only unavailable Machines. `cost` is 1 for an available one.
    for may_cost in (0, 1):
        for index, each in enumerate(old):
            while budget > 0 and sizes[index] > 0:
                cost = each.available_at(sizes[index]) - each.available_at(sizes[index] - 1)
                if cost > may_cost or (cost and available - cost < limits.least_available):
                    break
                sizes[index], budget, available = sizes[index] - 1, budget - 1, available - cost

    plan = Plan(grown, sizes)
    if budget > 0 and plan == Plan(current.desired, [each.desired for each in old]):
        return _unblocked(plan, current, old)
    return plan


def in_place_update(limits: Limits, current: Size, old: Sequence[Size]) -> Plan:
    """A rolling update in which the current set grows by the Machines that it receives, and not by the surge.

    A Machine that is being updated is unavailable. If the limits leave no room for that, one new Machine makes it.
    """
    plan = rolling_update(limits, current, old)
    without_surge = _current_replicas(limits._replace(surge=0), current, sum(each.peak for each in old))
    is_shrinking = any(size < each.peak for each, size in zip(old, plan.old, strict=True))
    is_at_rest = without_surge == current.desired == sum(current.machines) == len(current.machines) and not is_shrinking
    return Plan(min(plan.current, without_surge + is_at_rest), plan.old)


def _unblocked(plan: Plan, current: Size, old: Sequence[Size]) -> Plan:
    """Shrinks an old set by one although that costs an available Machine, if nothing else can ever move.

    That happens when an available Machine with `delete-machine` is ahead of an unavailable one in the deletion order.
    """
    at_rest = all(len(each.machines) == each.desired and not each.deleting for each in (current, *old))
    stuck = next((index for index, each in enumerate(old) if not all(each.machines)), None)
    if not at_rest or not all(current.machines) or stuck is None:
        return plan
    return Plan(plan.current, [size - (index == stuck) for index, size in enumerate(plan.old)])


def on_delete(limits: Limits, current: Size, old: Sequence[Size]) -> Plan:
    """Old sets shrink as their Machines are deleted, and the current one fills the gap once they are gone."""
    sizes = [min(each.desired, each.staying) for each in old]
    kept = min(current.desired, limits.replicas)
    excess = kept + sum(sizes) - limits.replicas
    for index, size in enumerate(sizes):
        taken = max(0, min(size, excess))
        sizes[index], excess = size - taken, excess - taken
    return Plan(_current_replicas(limits, current, sum(len(each.machines) for each in old)), sizes)


def suspended(limits: Limits, current: Size, old: Sequence[Size]) -> Plan:
    """Finishes the replacements that have begun, and begins no other. The current set replaces Machines that go."""
    staying = [each._replace(desired=min(each.desired, each.staying)) for each in old]
    return rolling_update(Limits(limits.replicas), current, staying)


def _current_replicas(limits: Limits, current: Size, others: int) -> int:
    """Grows the current set as far as the surge allows, given the Machines of the other sets."""
    # If the set grew again before it had deleted an annotated Machine, that Machine would stay.
    room = 0 if current.annotated_surplus else limits.replicas + limits.surge - others
    return min(limits.replicas, max(current.desired, room))


def without_rollout(limits: Limits, sets: Sequence[Size], *, is_rescaled: bool) -> list[int]:
    """Shares out a change of replicas among the existing sets. `is_rescaled` says that there has been one."""
    sizes = [each.desired for each in without_annotated(sets)]
    taken = sum(each.desired for each in sets) - sum(sizes)
    # No set may grow back before the annotated Machines are being deleted.
    if not sets or (not is_rescaled and any(each.annotated_surplus for each in sets)):
        return sizes
    if taken:
        rest = max(0, max(each.lowered_by for each in sets) - taken)
        return in_proportion(max(0, sum(sizes) - rest) if limits.replicas else 0, sizes)
    if sum(map(bool, sizes)) <= 1:
        return in_proportion(limits.replicas, sizes)
    if is_rescaled:
        return in_proportion(limits.replicas + limits.surge if limits.replicas else 0, sizes)
    return in_proportion(max(limits.replicas, sum(sizes)), sizes)


def in_proportion(total: int, sizes: Sequence[int]) -> list[int]:
    """Shares out `total` as the sets now share their replicas. With none at all, the last set gets everything."""
    if not any(sizes):
        return [0] * (len(sizes) - 1) + [total]
    shares = [divmod(total * size, sum(sizes)) for size in sizes]
    by_remainder = sorted(range(len(sizes)), key=lambda index: (shares[index][1], index), reverse=True)
    rounded_up = by_remainder[: total - sum(share for share, _ in shares)]
    return [share + (index in rounded_up) for index, (share, _) in enumerate(shares)]
