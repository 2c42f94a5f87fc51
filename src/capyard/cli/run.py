"""`capyard install` and `capyard run`: capyard on a cluster other than its embedded plane."""

import logging
import socket
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from capyard.cli.target import DEFAULT_TARGET, Target, announce, say
from capyard.errors import BadInput, Failure

log = logging.getLogger(__name__)

Only = Annotated[
    list[str] | None,
    Parameter(
        metavar="PARTS",
        consume_multiple=False,
        help="Some of `controllers` (with all webhooks), `guards`, `providers`, `sim` and `local`, between commas.",
    ),
]
WebhookUrl = Annotated[
    str | None,
    Parameter(
        metavar="URL",
        help="Where the API server reaches the webhooks, as https://HOST:PORT. It is remembered in the cluster. "
        "By default, and when empty, a free port on loopback.",
    ),
]
V1Beta1 = Annotated[
    bool | None,
    Parameter(
        name="--v1beta1",
        negative="--no-v1beta1",
        help="Serve the old API version v1beta1, which is the default, or move all objects off it and stop. "
        "The choice is remembered.",
    ),
]


async def install(
    *,
    print_only: Annotated[bool, Parameter(name="--print")] = False,
    only: Only = None,
    webhook_url: WebhookUrl = None,
    v1beta1: V1Beta1 = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Put the CRDs and webhook configurations into a cluster, or bring them up to date.

    Parameters
    ----------
    print_only
        Write them to stdout, without contacting a cluster.
    """
    from capyard.kube import yaml
    from capyard.kube.client import Client
    from capyard.operations import installation
    from capyard.operations.selection import select
    from capyard.operations.webhooks import Address

    selection = select(only or ())
    if webhook_url:
        Address.of_url(webhook_url)
    if v1beta1 is not None and not selection.controllers:
        raise BadInput("--v1beta1 and --no-v1beta1 are about the CRDs of `controllers`, which --only leaves out.")
    if print_only:
        sys.stdout.write(yaml.dump_all(installation.printed(selection, webhook_url, v1beta1=v1beta1 is not False)))
        return
    config = target.resolve()
    announce(config)
    async with Client(config, on_warning=log.debug) as api:
        count, endpoint = await installation.install(api, selection, webhook_url, v1beta1, say)
    print(f"Installed {count} CRDs.")
    if endpoint:
        print(f"Registered the webhooks at {endpoint.url}.")
        say("Cluster API objects can be written only while `capyard run` serves the webhooks.")


async def run(
    *,
    only: Only = None,
    webhook_url: WebhookUrl = None,
    webhook_listen: Annotated[str | None, Parameter(metavar="HOST:PORT")] = None,
    webhook_client_ca: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    ready_fd: Annotated[int | None, Parameter(show=False)] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Run the webhooks, controllers and providers in the foreground, until SIGTERM or Ctrl-C.

    Parameters
    ----------
    webhook_listen
        Where to serve the webhooks. By default, the host and port of their URL.
    webhook_client_ca
        Let only clients with a certificate from this authority call the webhooks.
    """
    from capyard.kube.client import Client
    from capyard.operations import run as parts
    from capyard.operations.foreground import configure_logging, until_signalled
    from capyard.operations.selection import names_in, select
    from capyard.operations.webhooks import Address

    configure_logging()
    selection = select(only or ())
    unusable = selection.unusable()
    for name, reason in unusable.items():
        if name in names_in(only or ()):
            raise Failure(f"The {name} provider cannot run here: {reason}")
        log.warning("The %s provider is off: %s", name, reason)
    if webhook_url:
        Address.of_url(webhook_url)
    options = parts.Options(
        webhook_url=webhook_url,
        webhook_listen=Address.parse(webhook_listen) if webhook_listen else None,
        webhook_client_ca=_authority(webhook_client_ca) if webhook_client_ca else None,
        ready_socket=None if ready_fd is None else socket.socket(fileno=ready_fd),
    )
    config = target.resolve()
    announce(config, log.info)
    # The server warns at every write of a finalizer that is named as upstream names it.
    async with Client(config, on_warning=log.debug) as api:
        await until_signalled(parts.run(api, selection.without(unusable), options))


def _authority(path: Path) -> bytes:
    from capyard.kube import pki

    try:
        pki.certificates(pem := path.read_bytes())
    except (OSError, pki.PkiError) as error:
        raise BadInput(f"--webhook-client-ca {path}: {getattr(error, 'strerror', error)}.") from None
    return pem
