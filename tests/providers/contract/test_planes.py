"""A site between two planes in memory."""

import dataclasses

import pytest
from msgspec.structs import replace

from capyard.api import conditions
from capyard.world.provider import WorldSim
from tests.support import manifests as m
from tests.support.transfer import in_lab, settle


def small():
    return m.sim_cluster("c", 1, 1)


def site_of(lab):
    (site,) = lab.hosts.sites.values()
    return site


def reason(plane):
    return next(each for each in plane.find("SimCluster", "c")["status"]["conditions"] if each["type"] == "Ready")[
        "reason"
    ]


def reporting(monkeypatch, **fields):
    site = WorldSim.site

    async def changed(self, site_id):
        found = await site(self, site_id)
        return found and dataclasses.replace(found, **fields)

    monkeypatch.setattr(WorldSim, "site", changed)


@in_lab
async def test_a_manifest_that_names_a_site_with_no_claim_neither_uses_nor_destroys_it(lab):
    old, new = await lab.plane(small()), await lab.plane()
    old.stop()
    with site_of(lab).change() as cluster:
        cluster.facts = replace(cluster.facts, claim="")
    site_of(lab).set_reachable(False)
    before, spec = lab.events(), old.find("SimCluster", "c")["spec"]
    await new.apply([obj | {"spec": spec} if obj["kind"] == "SimCluster" else obj for obj in small()])
    await settle()
    assert (new.condition(conditions.HELD)["reason"], new.find("Secret", "c-ca")) == ("AlreadyRunning", None)
    await new.delete("Cluster", "c")
    await settle()
    assert lab.events() == before


@pytest.mark.parametrize("spec", [{}, {"id": "chosen"}])
@in_lab
async def test_a_provider_that_keeps_no_claim_makes_and_deletes_a_cluster_with_no_hold(lab, monkeypatch, spec):
    reporting(monkeypatch, claim="")
    plane = await lab.plane()
    await plane.apply([obj | {"spec": spec} if obj["kind"] == "SimCluster" else obj for obj in small()])
    await settle()
    assert plane.manages() and lab.events()["host-created"] == 2
    await plane.delete("Cluster", "c")
    await settle()
    assert not lab.hosts.sites


@in_lab
async def test_a_returning_plane_does_not_make_the_site_that_its_successor_deleted(lab):
    old, new = await lab.plane(small()), await lab.plane()
    backup = await old.backup()
    old.stop()
    await lab.restore(backup, new)
    await settle()
    await new.delete("Cluster", "c")
    await settle()
    before = lab.events()
    old.start()
    await settle()
    assert (reason(old), lab.events()) == ("SiteGone", before)
    await old.delete("Cluster", "c")
    await settle()
    assert old.find("Cluster", "c") is None


@in_lab
async def test_the_owner_deletes_a_cluster_whose_site_cannot_serve(lab, monkeypatch):
    reporting(monkeypatch, trouble="its port is taken")
    plane = await lab.plane()
    await plane.apply(small())
    await settle()
    assert (reason(plane), lab.events()["host-created"]) == ("NotServing", 0)
    await plane.delete("Cluster", "c")
    await settle()
    assert (plane.find("Cluster", "c"), lab.hosts.sites) == (None, {})
