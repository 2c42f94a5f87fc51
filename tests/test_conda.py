import asyncio
import hashlib
import io
import tarfile
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from capyard import conda, places
from capyard.cache import DownloadFailed


@pytest.fixture
async def channel(tmp_path, monkeypatch):
    """A channel on loopback that holds one package."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:bz2") as tar:
        member = tarfile.TarInfo("bin/tool")
        member.size, member.mode = 5, 0o755
        tar.addfile(member, io.BytesIO(b"hello"))
    data = archive.getvalue()
    package = conda.Package("tool-1.0-0.tar.bz2", hashlib.sha256(data).hexdigest(), len(data))
    channel = SimpleNamespace(package=package, requests=0, stalled=False)

    async def send(_):
        channel.requests += 1
        await asyncio.sleep(2 * channel.stalled)
        return web.Response(body=data)

    app = web.Application()
    app.router.add_get(f"/linux-64/{package.file_name}", send)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setattr("rattler.Channel", lambda _: SimpleNamespace(base_url=str(server.make_url("/"))))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield channel


def cached_folders():
    return [path for path in (places.cache() / "conda").iterdir() if path.is_dir()]


async def test_concurrent_and_later_callers_share_one_download(channel):
    received = []
    folders = await asyncio.gather(*(conda.fetch(channel.package, lambda _, n: received.append(n)) for _ in range(3)))
    folders.append(await conda.fetch(channel.package))
    assert {(folder / "bin/tool").read_bytes() for folder in folders} == {b"hello"}
    assert (channel.requests, received[-1]) == (1, channel.package.size)


async def test_other_bytes_than_the_pinned_ones_are_discarded(channel):
    with pytest.raises(DownloadFailed, match="does not have the pinned sha256"):
        await conda.fetch(replace(channel.package, sha256="0" * 64))
    assert cached_folders() == []


async def test_a_missing_package_is_named(channel):
    with pytest.raises(DownloadFailed, match=r"Cannot download other 2\.0 .*404"):
        await conda.fetch(replace(channel.package, file_name="other-2.0-0.tar.bz2"))


async def test_a_stalled_download_ends(channel, monkeypatch):
    monkeypatch.setattr(conda, "_STALL_SECONDS", 0.1)
    channel.stalled = True
    with pytest.raises(DownloadFailed, match="nothing arrived"):
        await conda.fetch(channel.package)
    assert cached_folders() == []


async def test_what_a_killed_caller_left_is_not_used(channel):
    leftover = channel.package.folder.with_name(f"{channel.package.folder.name}.partial") / "unpacked/junk"
    leftover.mkdir(parents=True)
    folder = await conda.fetch(channel.package)
    assert ([path.name for path in folder.iterdir()], cached_folders()) == (["bin"], [folder])
