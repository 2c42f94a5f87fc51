"""`capyard scale`."""

from typing import Annotated

from cyclopts import Parameter, validators

from capyard.cli.steering import ANYWHERE, DEFAULT_COURSE, Among, Course, Objects, carry_out, selected
from capyard.cli.target import DEFAULT_TARGET, Target

_COUNT = Parameter(metavar="N", validator=validators.Number(gte=0, lt=2**31))


async def scale(
    *objects: Objects,
    replicas: Annotated[int, _COUNT],
    current_replicas: Annotated[int | None, _COUNT] = None,
    among: Among = ANYWHERE,
    course: Course = DEFAULT_COURSE,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Set the number of Machines of a control plane, MachineDeployment or MachinePool.

    A cluster stands for its only group of workers. Where a topology sets the number, the topology is edited.

    Parameters
    ----------
    replicas
        How many Machines there should be.
    current_replicas
        Change nothing unless the number is now this.
    """
    from capyard.query.catalog import each
    from capyard.steering import scaling

    async with selected(objects, among, target) as (finder, subjects):
        intents = await each(subjects, lambda subject: scaling.scale(finder, subject, replicas, current_replicas))
        shrinks = any((intent.subject.part.field(int, "spec", "replicas") or 0) > replicas for intent in intents)
        await carry_out(finder.client, intents, course, "Scale" if shrinks else "", is_scaling=True)
