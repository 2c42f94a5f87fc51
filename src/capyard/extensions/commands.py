"""The command line of an extension's program: `serve` and `config`."""

import asyncio
import logging
import ssl
import sys
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

from cyclopts import App, Parameter

from capyard import places
from capyard.api import admission, keys
from capyard.api.extension import DEFAULT_PORT, ExtensionConfig
from capyard.cli.main import exit_after
from capyard.cli.target import DEFAULT_TARGET, Target, announce
from capyard.daemon.foreground import configure_logging, until_signalled
from capyard.errors import BadInput, Failure
from capyard.extensions import certificates
from capyard.extensions.extension import Extension
from capyard.extensions.server import serving
from capyard.files import local_path
from capyard.install.address import Address
from capyard.kube import pki, yaml
from capyard.kube.client import Client
from capyard.kube.objects import Json, Key, to_json

log = logging.getLogger("capyard.extensions")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Place:
    """The flags that say where the extension is."""

    listen: Annotated[str, Parameter(metavar="HOST:PORT")] = "127.0.0.1:9443"
    """Where to serve. `:9443` means every address."""
    url: str | None = None
    """Where the controllers reach it, as https://HOST:PORT. By default, the address that it listens on."""
    service: Annotated[str | None, Parameter(metavar="NAMESPACE/NAME")] = None
    """The Service through whose port 443 the controllers reach it, in place of --url."""
    cert_dir: Annotated[Path | None, Parameter(metavar="FOLDER")] = None
    """A folder with tls.crt, tls.key and ca.crt. Without those, an authority is made and kept there."""

    @property
    def address(self) -> Address:
        return Address.parse(self.listen, "--listen")

    def folder(self, extension: Extension) -> Path:
        return local_path(self.cert_dir) if self.cert_dir else places.extensions() / extension.name

    def client_config(self) -> Json:
        if self.service and self.url:
            raise BadInput("Give --url or --service, not both.")
        if self.service:
            namespace, _, name = self.service.partition("/")
            if not (keys.is_dns_label(namespace) and keys.is_dns_label(name)):
                raise BadInput(f"--service must look like NAMESPACE/NAME, not {self.service!r}.")
            return {"service": {"namespace": namespace, "name": name, "port": DEFAULT_PORT}}
        if not self.url and self.address.is_wildcard:
            raise BadInput(f"--listen {self.listen} does not say where the controllers call. Add --url or --service.")
        return {"url": self.url or f"https://{self.address}"}


_DEFAULT_PLACE = Place()


def manifest(extension: Extension, place: Place) -> Json:
    """The extension's ExtensionConfig. Raises BadInput if admission would refuse it."""
    ca = certificates.authority(place.folder(extension))
    config: Json = {
        "apiVersion": ExtensionConfig.KIND.api_version,
        "kind": ExtensionConfig.KIND.kind,
        "metadata": {"name": extension.name},
        "spec": {"clientConfig": place.client_config() | to_json({"caBundle": ca} if ca else {})},
    }
    if errors := admission.validate(config).errors:
        raise BadInput(f"The ExtensionConfig would be refused: {'; '.join(map(str, errors))}")
    return config


def _tls(extension: Extension, place: Place, client_ca: Path | None) -> ssl.SSLContext:
    folder, hosts = place.folder(extension), []
    if not certificates.is_provided(folder):
        client = manifest(extension, place)["spec"]["clientConfig"]
        service = client.get("service")
        hosts = [f"{service['name']}.{service['namespace']}.svc" if service else urlsplit(client["url"]).hostname or ""]
    try:
        return pki.server_context(certificates.identity(folder, hosts), client_ca.read_bytes() if client_ca else None)
    except pki.PkiError as error:
        raise BadInput(
            f"Cannot use the certificates in {folder}{f' and {client_ca}' * bool(client_ca)}: {error}."
        ) from None


async def _apply(config: Json, target: Target) -> None:
    cluster, name = target.resolve(), config["metadata"]["name"]
    announce(cluster)
    async with Client(cluster) as api:
        await api.patch(ExtensionConfig.KIND, Key("", name), config, how="apply", manager="capyard-extension")
    print(f"ExtensionConfig {name} applied", flush=True)


def main(extension: Extension, arguments: Sequence[str] | None) -> NoReturn:
    app = App(help=f"The runtime extension {extension.name}.", version_flags=(), help_format="markdown")

    @app.command
    async def serve(
        *,
        apply: Annotated[bool, Parameter(negative=())] = False,
        client_ca: Annotated[Path | None, Parameter(metavar="FILE")] = None,
        place: Place = _DEFAULT_PLACE,
        target: Target = DEFAULT_TARGET,
    ) -> None:
        """Serve the handlers over TLS, until SIGTERM or Ctrl-C.

        Parameters
        ----------
        apply
            Apply the ExtensionConfig once the handlers are served.
        client_ca
            Answer only callers with a certificate from this authority.
        """

        async def work() -> None:
            try:
                listener = place.address.bind()
            except OSError as error:
                raise Failure(f"--listen {place.listen}: {str(error.strerror).partition(' (')[0]}.") from None
            async with serving(extension, listener, lambda: _tls(extension, place, client_ca)):
                for each in extension.handlers:
                    log.info("%s.%s answers %s", each.name, extension.name, each.request_hook.hook)
                log.info("Serving on %s", place.address)
                if apply:
                    await _apply(manifest(extension, place), target)
                await asyncio.Event().wait()

        configure_logging()
        await until_signalled(work())

    @app.command
    async def config(
        *,
        apply: Annotated[bool, Parameter(negative=())] = False,
        place: Place = _DEFAULT_PLACE,
        target: Target = DEFAULT_TARGET,
    ) -> None:
        """Print the ExtensionConfig that registers this extension.

        Parameters
        ----------
        apply
            Apply it instead.
        """
        if apply:
            await _apply(manifest(extension, place), target)
        else:
            sys.stdout.write(yaml.dump_all([manifest(extension, place)]))

    def run() -> int:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        if isinstance(result := command(*bound.args, **bound.kwargs), Coroutine):
            asyncio.run(result)
        return 0

    exit_after(run, app.name[0])
