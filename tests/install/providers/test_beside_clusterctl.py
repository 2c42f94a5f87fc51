"""The components and templates of a local repository, beside what clusterctl makes of them."""

import asyncio

import pytest

from capyard.api.inventory import ProviderName, ProviderType
from capyard.install.providers import components, downloads, sources
from capyard.install.providers.config import Config
from capyard.kube import yaml
from tests.support.releases import Folder

ACME = ProviderName(ProviderType.INFRASTRUCTURE, "acme")


def without_empty(value):
    """clusterctl passes some kinds through Go's types, which adds empty fields."""
    if isinstance(value, dict):
        return {key: kept for key, each in value.items() if (kept := without_empty(each)) not in (None, {}, [])}
    return list(map(without_empty, value)) if isinstance(value, list) else value


def by_name(objects):
    return {(obj["kind"], obj["metadata"]["name"]): without_empty(obj | {"status": None}) for obj in objects}


@pytest.mark.e2e
def test_the_components_are_those_of_clusterctl(upstream_programs, tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", "t0ken")
    (folder := Folder(tmp_path)).publish("v1.0.0")
    folder.publish("v1.1.0-rc.1")
    folder.config.write_text(folder.config.read_text() + "images: {all: {repository: mirror.invalid/all}}\n")
    config = Config.read(folder.config)

    async def ours():
        async with downloads.opened() as web:
            fetched = await sources.fetch(sources.Request(ACME, namespace="other"), ["v1beta2"], config, web)
        return sources.package(fetched, sources.values_for([fetched], config), config).objects

    flags = ("--config", folder.config, "--infrastructure", "acme", "--target-namespace", "other")
    theirs = yaml.load_all(upstream_programs.clusterctl(None, "generate", "provider", *flags).encode(), "clusterctl")
    assert by_name(components.labelled(obj, ACME) for obj in asyncio.run(ours())) == by_name(d.value for d in theirs)
