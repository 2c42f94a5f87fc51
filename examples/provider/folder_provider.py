"""A complete provider, whose cloud is a folder: a site is a folder in it, and a host is a file in that.

Nothing boots, so its Machines get no Nodes. To make it real, put a cloud's calls where it touches files.
"""

import asyncio
import json
import os
import shutil
import time
from pathlib import Path
from typing import Annotated

from capyard.providers.api import (
    Changed,
    Endpoint,
    Host,
    HostRequest,
    HostState,
    Model,
    Provider,
    ProviderError,
    Schema,
    Site,
    SiteRequest,
)


class SiteSpec(Model):
    """A cluster's folder."""

    zones: Annotated[tuple[str, ...], Schema("The failure domains to offer.")] = ()


class HostSpec(Model):
    """A host's file."""

    boot_seconds: Annotated[int, Schema("How long it takes to boot.", minimum=0)] = 0


class Folder(Provider[SiteSpec, HostSpec]):
    prefix = "Folder"
    site_spec = SiteSpec
    host_spec = HostSpec

    @classmethod
    def unusable(cls) -> str | None:
        return None if os.environ.get("FOLDER_CLOUD") else "Set $FOLDER_CLOUD to the folder for its hosts."

    async def run(self, changed: Changed) -> None:
        """One poll of the whole cloud costs less than one for each host."""
        before: set[tuple[str, str, Host | None]] = set()
        while True:
            found = [(file.parent.name, file.stem) for file in _cloud().glob("*/*.host")]
            now = {(site_id, name, await self.host(site_id, name)) for site_id, name in found}
            for site_id, name, _ in now ^ before:
                changed(site_id, name)
            before = now
            await asyncio.sleep(1)

    async def site(self, site_id: str) -> Site | None:
        if (record := _read(_cloud() / site_id / "site")) is None:
            return None
        return Site(Endpoint(record["host"], record["port"]), tuple(record["zones"]), claim=record["claim"])

    async def ensure_site(self, request: SiteRequest[SiteSpec]) -> None:
        if request.endpoint is None:
            raise ProviderError("a folder has no load balancer, so set spec.controlPlaneEndpoint")
        record = {"host": request.endpoint.host, "port": request.endpoint.port, "zones": request.spec.zones}
        # The claim keeps other planes and namespaces off the site. In a real cloud it would be a tag.
        _write(_cloud() / request.id / "site", record | {"claim": request.claim})

    async def destroy_site(self, site_id: str) -> None:
        if (_cloud() / site_id).exists():
            shutil.rmtree(_cloud() / site_id)

    async def host(self, site_id: str, name: str) -> Host | None:
        if (record := _read(_host_file(site_id, name))) is None:
            return None
        return Host(HostState.RUNNING if time.time() >= record["boots_at"] else HostState.BOOTSTRAPPING)

    async def create_host(self, site_id: str, request: HostRequest[HostSpec]) -> None:
        # After a crash the same request comes again, and must not make a second host.
        if not (file := _host_file(site_id, request.name)).exists():
            # A real one would boot from request.bootstrap_data, and give its kubelet the provider ID.
            _write(file, {"provider_id": request.provider_id, "boots_at": time.time() + request.spec.boot_seconds})

    async def destroy_host(self, site_id: str, name: str) -> None:
        _host_file(site_id, name).unlink(missing_ok=True)


def _cloud() -> Path:
    return Path(os.environ["FOLDER_CLOUD"])


def _host_file(site_id: str, name: str) -> Path:
    return _cloud() / site_id / f"{name}.host"


def _read(file: Path) -> dict | None:
    """Any other error is raised: None would say that the thing surely does not exist."""
    try:
        return json.loads(file.read_text())
    except FileNotFoundError:
        return None


def _write(file: Path, record: dict) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_name("new").write_text(json.dumps(record))
    file.with_name("new").replace(file)
