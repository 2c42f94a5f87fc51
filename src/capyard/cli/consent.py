"""Shows a command's plan, and asks before a Machine is replaced or deleted."""

from collections.abc import Sequence

from capyard.cli.plan_text import render
from capyard.cli.text import confirmed, counted, say, warn
from capyard.commands.apply import Change
from capyard.commands.plan import preview
from capyard.commands.plan.model import Plan
from capyard.commands.plan.proposal import Proposal
from capyard.errors import Failure
from capyard.kube.api import KubeError
from capyard.kube.client import Client
from capyard.snapshot import live


async def shown_plan(client: Client, changes: Sequence[Change]) -> Plan | None:
    """Prints the plan of checked changes to stderr. None, after a warning, if none can be made."""
    try:
        async with live.reader(client.config) as reader:
            plan = await preview.of_proposal(reader, Proposal(changes))
    except (Failure, KubeError) as error:
        warn(f"cannot tell what this would do to Machines: {error}")
        return None
    say(render(plan))
    return plan


def is_given(plan: Plan | None, action: str) -> bool:
    """Asks on a terminal, if the plan may cost a Machine. `action` begins the question."""
    if plan is None:
        return confirmed(f"{action} all the same?")
    if disruption := plan.summary.disruption:
        return confirmed(f"{action}, and replace or delete {counted(disruption, 'Machine')}?")
    if any(warning.code == "extension" for warning in plan.warnings):
        return confirmed(f"An extension may have Machines replaced. {action}?")
    is_unknown = any(reason.field for decision in plan.provider_decisions for reason in decision.reasons)
    return not is_unknown or confirmed(f"A provider may replace or delete machines. {action}?")
