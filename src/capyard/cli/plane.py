"""`capyard up`, `down` and `status`: the embedded plane."""

import shlex
from typing import Annotated

from cyclopts import Parameter, validators

from capyard import places
from capyard.cli.apply import apply_manifests
from capyard.cli.downloads import download_progress
from capyard.cli.flags import DEFAULT_TIMEOUT, Binaries, Namespace, Output, Timeout, V1Beta1, Yes, folder_of
from capyard.cli.inputs import NO_INPUT, Input
from capyard.cli.target import Target
from capyard.cli.text import columns, print_data, say
from capyard.errors import BadInput, Failure
from capyard.kube.objects import Json
from capyard.plane import lifecycle, migration
from capyard.plane.home import Home


async def up(
    *,
    given: Input = NO_INPUT,
    namespace: Namespace = None,
    wait: bool = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    yes: Yes = False,
    port: Annotated[int | None, Parameter(validator=validators.Number(gte=1024, lte=65535))] = None,
    binaries: Binaries = None,
    v1beta1: V1Beta1 = None,
    diagnostics_listen: Annotated[str | None, Parameter(metavar="HOST:PORT")] = None,
) -> None:
    """Start the embedded management plane in the background, and return once it accepts manifests.

    Its state lives in `$CAPYARD_HOME`. If it is running already, it is left as it is. With `-f`, the manifests
    are then applied to it.

    Parameters
    ----------
    wait
        With `-f`: stay until the Clusters are Available, with all their Machines.
    yes
        With `-f`, on a terminal: neither show the plan nor ask before a Machine is replaced or deleted.
    port
        The API's port on loopback. By default a free one is chosen once, and kept.
    diagnostics_listen
        Serve Prometheus metrics there, at `/metrics`, to anyone who connects. It is remembered, and `""` ends it.
    """
    read = given.read() if given else None  # First, so that a bad file starts nothing.
    home = Home(places.home())
    overrides = lifecycle.Overrides(port, folder_of(binaries), v1beta1, diagnostics_listen)
    with download_progress() as progress:
        runtime = await lifecycle.up(home, overrides, say, progress)
    for provider, reason in runtime.unusable.items():
        say(f"The {provider} provider is off: {reason}")
    print(f"The plane is ready. To reach it with other tools:\n  export KUBECONFIG={shlex.quote(str(home.kubeconfig))}")
    if read is not None:
        config = Target(kubeconfig=home.kubeconfig).resolve()
        await apply_manifests(config, read, namespace=namespace, wait=wait, timeout=timeout, yes=yes)


async def down(*, purge: bool = False, force: bool = False) -> None:
    """Stop the embedded plane. Its state and its clusters' hosts are kept.

    Parameters
    ----------
    purge
        Also remove its state. Refused while it has clusters.
    force
        With `--purge`: go ahead although it has clusters, and destroy the Sim and Local hosts of those that it owns.
        The keys of those that it leaves running are first saved in `$CAPYARD_KEPT`. A protected cluster is refused.
    """
    if force and not purge:
        raise BadInput("--force means something only with --purge.")
    home = Home(places.home())
    if home.settings():
        async with home.command_lock():
            if (settings := home.settings()) and purge:
                from capyard.plane.purge import purge as remove

                was_due = migration.is_due(home)
                try:
                    await remove(home, settings, force, say)
                except Failure:
                    if was_due and home.old_data.exists():  # It has started the store, and then left the home.
                        say(migration.notice(home))
                    raise
                print(f"Removed the plane in {home.path}.")
                return
            if settings:
                print("Stopped the plane." if await lifecycle.stop(home) else "The plane is not running.")
                return
    print(f"There is no plane in {home.path}.")


async def status(*, output: Output = None) -> None:
    """Show whether the embedded plane runs, and ask each of its parts whether it is ready."""
    home = Home(places.home())
    settings, runtime = home.settings(), home.runtime()
    ready = await lifecycle.readiness(home, runtime) if runtime else {}
    report: Json = {
        "home": str(home.path),
        "kubeconfig": str(home.kubeconfig) if settings else None,
        "server": settings.server if settings else None,
        "metrics": f"http://{settings.diagnostics}/metrics" if settings and settings.diagnostics else None,
        "running": runtime is not None,
        "ready": runtime is not None and all(ready.values()),
        "pid": runtime.pid if runtime else None,
        "parts": {
            name: {"pid": part.pid, "ready": ready[name], "restarts": part.exits}
            for name, part in (lifecycle.processes(runtime) if runtime else {}).items()
        },
        "unusable": runtime.unusable if runtime else {},
        "problems": lifecycle.problems(home, settings, runtime, ready) if settings else [],
    }
    if output:
        print_data(report, output)
    else:
        print(_as_text(report))
        if home.old_data.exists():
            print(f"\n{migration.notice(home)}")


def _as_text(report: Json) -> str:
    if not report["server"]:
        return f"There is no plane in {report['home']}. `capyard up` starts one."
    if not report["running"] and report["problems"]:
        next_step = "" if "`capyard up" in report["problems"][-1] else "`capyard up` starts it again."
        return "\n".join(
            filter(None, (f"The plane in {report['home']} is not running.", *report["problems"], next_step))
        )
    if not report["running"]:
        return f"The plane in {report['home']} is stopped. `capyard up` starts it."
    parts = report["parts"].items()
    rows = [(name, str(p["pid"] or "-"), "yes" if p["ready"] else "no", str(p["restarts"])) for name, p in parts]
    notes = [f"The {provider} provider is off: {reason}" for provider, reason in report["unusable"].items()]
    notes += report["problems"]
    heading = f"The plane in {report['home']} is running at {report['server']}."
    heading += f" Its metrics are at {report['metrics']}." if report["metrics"] else ""
    return "\n\n".join(
        filter(None, (heading, columns([("PART", "PID", "READY", "RESTARTS"), *rows]), "\n".join(notes)))
    )
