import asyncio

from capyard.plane.home import Home
from capyard.plane.managers import record
from capyard.plane.managers.installer import Installer


async def test_providers_are_recorded_side_by_side_and_undoing_one_removes_only_its_program(tmp_path, monkeypatch):
    async def started(*_):
        return {}

    monkeypatch.setattr("capyard.plane.managers.waiting.until_started", started)
    (home := Home(tmp_path)).state.mkdir()
    providers = [f"addon-{letter}" for letter in "abc"]
    for provider in providers:
        (tmp_path / provider).write_text(f"#!/bin/sh\necho {provider}")
        (tmp_path / provider).chmod(0o700)
    spec = {"template": {"spec": {"containers": [{"name": "manager"}]}}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}
    installer = Installer(home, [f"{provider}={tmp_path / provider}" for provider in providers])
    await installer.prepare({provider: [deployment] for provider in providers})
    await asyncio.gather(*map(installer.start, providers))
    await installer.undo("addon-b")
    copies = sorted(each.name for each in home.managers.glob("programs/*/*"))
    assert copies == record.providers(home) == ["addon-a", "addon-c"]
