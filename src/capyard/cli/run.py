"""`capyard install`, `uninstall` and `run`: capyard on a cluster other than its embedded plane."""

import logging
import re
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from capyard.cli.flags import V1Beta1
from capyard.cli.target import DEFAULT_TARGET, Target, announce, is_embedded
from capyard.cli.text import say
from capyard.errors import BadInput, Failure

if TYPE_CHECKING:
    from capyard.engine.shard import Shard

log = logging.getLogger(__name__)

Only = Annotated[
    list[str] | None,
    Parameter(
        metavar="PARTS",
        consume_multiple=False,
        help="Some of `controllers` (with all webhooks), `guards`, `providers` and providers' names, between commas.",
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


def _from_environment(part: str) -> Parameter:
    """The embedded plane passes no such flag to its controllers, but they inherit its environment."""
    return Parameter(metavar="FILE", env_var=f"CAPYARD_EXTENSION_CLIENT_{part}")


async def install(
    *,
    print_only: Annotated[bool, Parameter(name="--print")] = False,
    image: str | None = None,
    only: Only = None,
    webhook_url: WebhookUrl = None,
    v1beta1: V1Beta1 = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Put the CRDs and webhook configurations into a cluster, or bring them up to date.

    Parameters
    ----------
    print_only
        Write them to stdout, without contacting a cluster. Unless `--webhook-url` says that the controllers run
        elsewhere, their Deployment, Service and RBAC are printed too.
    image
        The image of the printed Deployment.
    """
    from capyard.install import installation
    from capyard.install.address import Address
    from capyard.install.selection import select
    from capyard.kube import yaml
    from capyard.kube.client import Client
    from capyard.query import workload_cluster

    selection = select(only or ())
    if webhook_url:
        Address.of_url(webhook_url)
    if v1beta1 is not None and not selection.controllers:
        raise BadInput("--v1beta1 and --no-v1beta1 are about the CRDs of `controllers`, which --only leaves out.")
    if image is not None and (webhook_url or not (print_only and selection.controllers)):
        raise BadInput("--image is for the controllers' Deployment, which needs --print and no --webhook-url.")
    if print_only:
        manifests = installation.printed(selection, webhook_url, image, v1beta1=v1beta1 is not False)
        sys.stdout.write(yaml.dump_all(manifests))
        return
    config = target.resolve()
    announce(config)
    async with Client(config, on_warning=log.debug) as api:
        if cluster := await workload_cluster.identify(api):
            say(f"This is the workload cluster {cluster}. Installing makes it a management cluster too.")
        count, endpoint = await installation.install(api, selection, webhook_url, v1beta1, say)
    print(f"Installed {count} CRDs.")
    if endpoint:
        print(f"Registered the webhooks at {endpoint.url}.")
        say("Cluster API objects can be written only while `capyard run` serves the webhooks.")


async def uninstall(*, target: Target = DEFAULT_TARGET) -> None:
    """Remove capyard's webhooks from a cluster, and hand its CRDs back, so that `clusterctl init` can install upstream.

    Stop `capyard run` first. No provider, CRD, Cluster or machine is deleted, and `capyard install` undoes it.
    """
    from capyard.install import removal
    from capyard.kube.client import Client

    config = target.resolve()
    if is_embedded(config):
        raise BadInput(
            "The embedded plane cannot run upstream's controllers. Move its clusters elsewhere with `capyard move`, "
            "or name another cluster with --kubeconfig."
        )
    announce(config)
    async with Client(config, on_warning=log.debug) as api:
        count = await removal.uninstall(api)
        notes = await removal.notes_on_providers(api)
    print(f"Removed capyard's webhooks, and handed back {count} CRDs with all their objects.")
    say("Nothing manages or guards the clusters until you run `clusterctl init`, or `capyard install` again.")
    for note in notes:
        say(note)


async def run(
    *,
    only: Only = None,
    namespace: Annotated[str, Parameter(alias="-n", show_default=False)] = "",
    watch_filter: Annotated[str, Parameter(metavar="VALUE", show_default=False)] = "",
    diagnostics_listen: Annotated[str | None, Parameter(metavar="HOST:PORT")] = None,
    log_format: Literal["text", "json"] = "text",
    webhook_url: WebhookUrl = None,
    webhook_listen: Annotated[str | None, Parameter(metavar="HOST:PORT")] = None,
    webhook_client_ca: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    runtime_extension_client_cert_file: Annotated[Path | None, _from_environment("CERT")] = None,
    runtime_extension_client_key_file: Annotated[Path | None, _from_environment("KEY")] = None,
    ready_fd: Annotated[int | None, Parameter(show=False)] = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Run the webhooks, controllers and providers in the foreground, until SIGTERM or Ctrl-C.

    Of several that run with the same shard, one leads and the others stand by.

    Parameters
    ----------
    namespace
        Look after this namespace alone. By default, all.
    watch_filter
        Look after only the Clusters whose label `cluster.x-k8s.io/watch-filter` has this value.
    diagnostics_listen
        Where to serve `/metrics`, `/healthz` and `/readyz`, over plain HTTP. By default, nowhere.
    log_format
        `json` writes one object a line.
    webhook_listen
        Where to serve the webhooks. By default, the host and port of their URL.
    webhook_client_ca
        Let only clients with a certificate from this authority call the webhooks.
    runtime_extension_client_cert_file
        A client certificate to show to runtime extensions. It is read again for each call.
    runtime_extension_client_key_file
        That certificate's key.
    """
    from capyard.daemon import run as parts
    from capyard.daemon.foreground import configure_logging, until_signalled
    from capyard.install.address import Address
    from capyard.install.selection import names_in, select

    configure_logging(log_format)
    selection = select(only or ())
    unusable = selection.unusable()
    for name, reason in unusable.items():
        if name in names_in(only or ()):
            raise Failure(f"The {name} provider cannot run here: {reason}")
        log.warning("The %s provider is off: %s", name, reason)
    if webhook_url:
        Address.of_url(webhook_url)
    options = parts.Options(
        shard=_shard(namespace, watch_filter),
        diagnostics=Address.listen(diagnostics_listen, "--diagnostics-listen") if diagnostics_listen else None,
        webhook_url=webhook_url,
        webhook_listen=Address.parse(webhook_listen, "--webhook-listen") if webhook_listen else None,
        webhook_client_ca=_authority(webhook_client_ca) if webhook_client_ca else None,
        extension_identity=_identity(runtime_extension_client_cert_file, runtime_extension_client_key_file),
        ready_socket=None if ready_fd is None else socket.socket(fileno=ready_fd),
    )
    config = target.resolve()
    announce(config, log.info)
    await until_signalled(parts.run(config, selection.without(unusable), options))


def _shard(namespace: str, watch_filter: str) -> "Shard":
    from capyard.api import keys
    from capyard.engine.shard import Shard

    if not re.fullmatch(r"([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?", namespace):
        raise BadInput(f"--namespace must be the name of one namespace, not {namespace!r}.")
    if keys.label_value(watch_filter) != watch_filter:
        raise BadInput(f"--watch-filter must be one value of the label {keys.WATCH_FILTER}, not {watch_filter!r}.")
    return Shard(namespace, watch_filter)


def _authority(path: Path) -> bytes:
    from capyard.kube import pki

    try:
        pki.certificates(pem := path.read_bytes())
    except (OSError, pki.PkiError) as error:
        raise BadInput(f"--webhook-client-ca {path}: {getattr(error, 'strerror', error)}.") from None
    return pem


def _identity(cert: Path | None, key: Path | None) -> tuple[Path, Path] | None:
    from capyard.kube import pki

    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise BadInput("--runtime-extension-client-cert-file and --runtime-extension-client-key-file go together.")
    try:
        pki.client_context(None, pki.KeyPair(cert.read_bytes(), key.read_bytes()), verify=False)
    except (OSError, pki.PkiError) as error:
        raise BadInput(
            f"Cannot use {cert} and {key} as a client certificate: {getattr(error, 'strerror', error)}."
        ) from None
    return cert, key
