"""`capyard resume`."""

from typing import TYPE_CHECKING

from cyclopts import App

from capyard.cli.flags import Namespace, Timeout, Yes
from capyard.cli.target import DEFAULT_TARGET, Target, announce
from capyard.cli.text import confirmed, printable, warn, warner
from capyard.errors import BadInput, Failure

if TYPE_CHECKING:
    from capyard.kube.client import Client
    from capyard.kube.objects import Resource
    from capyard.operations.resume import Offer

app = App(name="resume", help="Go on managing a cluster that is held.")


@app.command
async def cluster(
    name: str,
    /,
    *,
    namespace: Namespace = None,
    as_new: bool = False,
    timeout: Timeout = 120.0,
    yes: Yes = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Show why a Cluster is held, or why a restore left it paused, and what would follow; then let it go on.

    Nodes that have no Machine are left running, and are no longer managed.

    Parameters
    ----------
    name
        The Cluster's name.
    as_new
        Also where going on means new keys or a second `kubeadm init`, which no existing Node can follow.
    yes
        Do not ask first. Without a terminal nothing is asked, and this is needed only for a cluster that another plane
        still manages, or that is being deleted.
    """
    from capyard.cli.progress import progress
    from capyard.kube.client import Client
    from capyard.kube.objects import Key
    from capyard.operations import lookup, resume

    config = target.resolve()
    announce(config)
    async with Client(config, on_warning=warner()) as client:
        found = await lookup.cluster(client, Key(namespace or config.namespace, name))
        was_paused = await _unpause(client, found, yes=yes)
        with progress() as report:
            offer = await resume.awaited_offer(client, found, report, timeout)
        if offer:
            print(printable(offer.findings))
            if not was_paused:
                await _show_plan(client, found)
            _consent(found, offer, as_new=as_new, yes=yes)
            with progress() as report:
                await resume.accept(client, found, offer, report, timeout)
    print(f"{found} {'resumed' if offer or was_paused else 'is not held'}")


async def _unpause(client: "Client", found: "Resource", *, yes: bool) -> bool:
    """Only a pause that a restore left. The operator's own is the operator's to lift."""
    from capyard.api import keys
    from capyard.kube.objects import dig
    from capyard.operations.transfer import marks, release

    if not (dig(found, "spec", "paused") or keys.PAUSED in found.annotations):
        return False
    mark = marks.mark_of(found)
    if mark is None or mark.was_paused or keys.PAUSED in found.annotations:
        raise Failure(f"{found} is paused. Unset its spec.paused and its annotation {keys.PAUSED} to go on.")
    objections, has_rival = await release.objections(client, found)
    print(printable("\n".join([f"A restore left {found} paused.", *(f"* {line}" for line in objections)])))
    if has_rival:
        raise Failure(f"{found} stays paused, since another plane manages it. Pause or stop it there first.")
    await _show_plan(client, found)
    if not (yes or confirmed(f"Unpause {found} as it is?")):
        raise Failure(f"{found} stays paused.")
    await release.resume(client, found)
    return True


async def _show_plan(client: "Client", found: "Resource") -> None:
    from capyard.cli.plan_text import render
    from capyard.operations.plan import preview

    try:
        print(f"\nIf it goes on:\n{render(await preview.of_release(client, found.key))}\n")
    except Failure as error:  # A preview that cannot be had must not keep a cluster held.
        warn(f"there is no plan of what would follow: {error}")


def _consent(found: "Resource", offer: "Offer", *, as_new: bool, yes: bool) -> None:
    if offer.starts_anew and not as_new:
        raise Failure(
            "Going on would mean new keys or a second kubeadm init, which no existing Node can follow. "
            "Restore what is missing. If the old cluster is gone for good, pass --as-new."
        )
    if as_new and not offer.starts_anew:
        raise BadInput(f"{found} has its keys and its control plane, so it cannot start anew. Leave out --as-new.")
    if found.deleting:
        question = f"Destroy the hosts of {found} all the same?"
    elif offer.is_contested:
        question = f"Take {found} over from the plane that manages it?"
    else:
        question = f"Start {found} anew?" if as_new else f"Go on with {found} as it is?"
    if not (yes or confirmed(question, unattended=not (offer.is_contested or found.deleting))):
        raise Failure(f"{found} stays held. To go on without being asked, pass --yes.")
