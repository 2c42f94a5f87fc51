"""`capyard init`, `get providers`, `upgrade provider` and `delete provider`."""

import re
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from capyard import cache, places
from capyard.cli.flags import Output, Timeout, Yes
from capyard.cli.target import DEFAULT_TARGET, Target, announce, is_embedded
from capyard.cli.text import columns, confirmed, print_data, printable, say, warner
from capyard.errors import BadInput, Failure
from capyard.plane.home import Home

if TYPE_CHECKING:
    from capyard.commands.providers.changing import Session
    from capyard.install.providers.managers import Runner

Names = Annotated[list[str] | None, Parameter(metavar="NAME[:VERSION]", allow_leading_hyphen=True)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Running:
    """The flags that say how a provider's managers are to run."""

    config: Annotated[Path | None, Parameter(metavar="FILE")] = None
    """A `clusterctl.yaml` with providers, variables and image overrides. By default clusterctl's own, if any."""
    program: Annotated[list[str] | None, Parameter(metavar="NAME=PATH")] = None
    """On the embedded plane, run this file instead of the provider's image. May be repeated."""
    env: Annotated[list[str] | None, Parameter(metavar="NAME[=VALUE]")] = None
    """A variable for the managers. Give a secret by its name alone, and it is read from the environment."""
    timeout: Timeout = 300.0


_DEFAULTS = Running()


async def init(
    *,
    infrastructure: Annotated[Names, Parameter(alias="-i")] = None,
    bootstrap: Annotated[Names, Parameter(alias="-b")] = None,
    control_plane: Annotated[Names, Parameter(alias="-c")] = None,
    ipam: Names = None,
    addon: Names = None,
    runtime_extension: Names = None,
    core: Names = None,
    components: Annotated[list[str] | None, Parameter(metavar="NAME=FILE")] = None,
    target_namespace: Annotated[str, Parameter(alias="-n", metavar="NAME", show_default=False)] = "",
    no_wait: bool = False,
    wait_providers: Annotated[bool, Parameter(show=False)] = False,
    running: Running = _DEFAULTS,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Install providers, and wait until their managers run. If one fails, none is installed.

    Each flag that names a provider may be repeated, or hold several names between commas. A provider that is
    installed already stays as it is.

    Parameters
    ----------
    infrastructure
        An infrastructure provider, such as `aws` or `hetzner:v1.1.8`.
    bootstrap
        A bootstrap provider. `kubeadm` is built in.
    control_plane
        A control-plane provider. `kubeadm` is built in.
    ipam
        An IP address management provider.
    addon
        An add-on provider.
    runtime_extension
        A runtime extension provider.
    core
        Only `cluster-api`, which is built in.
    components
        Install any file or URL of components under this name, as in `orc=install.yaml`. May be repeated.
    target_namespace
        The namespace of the managers. By default, each provider's own.
    no_wait
        Do not wait for the managers, as in a cluster that cannot start Pods yet. Not for the embedded plane.
    """
    from capyard.api.common import DNS_LABEL
    from capyard.api.inventory import ProviderType
    from capyard.commands.providers import changing

    names = {
        ProviderType.CORE: core,
        ProviderType.BOOTSTRAP: bootstrap,
        ProviderType.CONTROL_PLANE: control_plane,
        ProviderType.INFRASTRUCTURE: infrastructure,
        ProviderType.IPAM: ipam,
        ProviderType.RUNTIME_EXTENSION: runtime_extension,
        ProviderType.ADDON: addon,
    }
    if target_namespace and not (len(target_namespace) <= 63 and re.fullmatch(DNS_LABEL, target_namespace)):
        raise BadInput(f"--target-namespace: {target_namespace!r} cannot name a namespace.")
    wanted = changing.requests({type_: each or () for type_, each in names.items()}, components or (), target_namespace)
    async with _session(running, target, wait=wait_providers or not no_wait) as session:
        installed = await changing.init(session, wanted)
    for each in installed:
        print(f"Installed {each}")
    if not wanted:
        say("The core and kubeadm providers are built in. Add another as in `capyard init --infrastructure aws`.")


async def upgrade(
    name: Annotated[str, Parameter(name="NAME[:VERSION]")],
    /,
    *,
    components: Annotated[str, Parameter(metavar="FILE", show_default=False)] = "",
    allow_downgrade: bool = False,
    yes: Yes = False,
    running: Running = _DEFAULTS,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Replace a provider with another release. If the new manager does not start, the old one is put back.

    Parameters
    ----------
    name
        The provider, as in `aws` or `bootstrap-rke2:v0.25.0`, or several between commas. By default it gets the
        latest release. Naming the installed version applies that again, with the present variables.
    components
        The new file or URL, for a provider that was installed with `init --components`.
    allow_downgrade
        Accept a version below the installed one.
    yes
        Do not ask first. Without a terminal, nothing is asked anyway.
    """
    from capyard.commands.providers import changing

    if components and "," in name:
        raise BadInput("--components is the file of one provider. Upgrade the others separately.")
    async with _session(running, target) as session:
        upgraded = await changing.upgrade(
            session, name.split(","), components, lambda ask: yes or confirmed(ask), allow_downgrade=allow_downgrade
        )
    for each in upgraded:
        print(f"Upgraded {each.provider} to {each.version}")


async def delete(
    name: str, /, *, include_namespace: bool = False, yes: Yes = False, target: Target = DEFAULT_TARGET
) -> None:
    """Delete a provider with its CRDs. It refuses while the provider has objects.

    Parameters
    ----------
    name
        The provider, as in `aws` or `bootstrap-rke2`.
    include_namespace
        Also delete its namespace, with any credentials of yours that are in it.
    yes
        Do not ask first. Without a terminal, nothing is asked anyway.
    """
    from capyard.commands.providers import changing
    from capyard.install.providers.managers import Nodes
    from capyard.kube.client import Client

    config = target.resolve()
    announce(config)
    async with Client(config, on_warning=lambda _: None) as api:
        runner = _installer(_DEFAULTS) if is_embedded(config) else Nodes(api)
        deleted = await changing.delete(
            api, runner, name, lambda ask: yes or confirmed(ask), include_namespace=include_namespace
        )
    print(f"Deleted {deleted}")


async def get(*, output: Output = None, target: Target = DEFAULT_TARGET) -> None:
    """List the providers, and whether their managers run."""
    from capyard.commands.providers import listing
    from capyard.kube.client import Client

    async with Client(target.resolve(), on_warning=warner()) as api:
        rows = await listing.rows(api)
    if output:
        print_data({"providers": rows}, output)
        return
    states = {None: "Built in", True: "Ready", False: "Down: "}
    table = [(r.name, r.type, r.version or "-", r.namespace or "-", states[r.ready] + r.message) for r in rows]
    print(printable(columns([("NAME", "TYPE", "VERSION", "NAMESPACE", "STATUS"), *table])))


@asynccontextmanager
async def _session(running: Running, target: Target, *, wait: bool = True) -> AsyncIterator["Session"]:
    from capyard.cli.downloads import download_progress
    from capyard.commands.providers.changing import Session
    from capyard.install.providers import managers
    from capyard.install.providers.config import Config
    from capyard.kube.client import Client

    settings, env = Config.read(running.config), managers.environment(running.env or ())
    config = target.resolve()
    embedded = is_embedded(config)
    if running.program and not embedded:
        raise BadInput("--program is for the embedded plane. Any other cluster runs a provider from its image.")
    if embedded and not wait:
        raise BadInput("--no-wait is not for the embedded plane, which starts managers at once.")
    announce(config)
    # The server's warnings are about the provider's manifests, which the user cannot change.
    async with Client(config, on_warning=lambda _: None) as api:
        with _cancelled_by_signals(), download_progress() as progress:
            runner = _installer(running, progress) if embedded else managers.Nodes(api, wait=wait)
            yield Session(
                api=api,
                config=settings,
                runner=runner,
                is_embedded=embedded,
                env=env,
                timeout=running.timeout,
                say=_say,
            )


def _installer(running: Running, progress: cache.Progress | None = None) -> "Runner":
    """What runs managers on the embedded plane."""
    from capyard.plane.managers.installer import Installer

    return Installer(Home(places.home()), running.program or (), running.env or (), _say, progress)


@contextmanager
def _cancelled_by_signals() -> Iterator[None]:
    """Makes SIGTERM and a closed terminal roll back, as Ctrl-C does."""
    import asyncio

    task, loop, caught = asyncio.current_task(), asyncio.get_running_loop(), []

    def cancel(number: signal.Signals) -> None:
        caught.append(number)
        if task and not task.cancelling():
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Not under nohup.
            loop.add_signal_handler(number, cancel, number)
    try:
        yield
    except asyncio.CancelledError:
        if caught:
            raise Failure(f"Stopped by {caught[0].name}.") from None
        raise


def _say(text: str) -> None:
    """A roll-back must go on when nobody listens, as after Ctrl-C has also ended a `tee`."""
    with suppress(OSError):
        say(printable(text))
