"""A foreign control plane's template goes with its Cluster, whatever owner its provider gives it."""

import asyncio

import pytest

from tests.guards.desk import Desk, in_the_world
from tests.support import manifests as m

FAR = "far.example.com/v1"


@pytest.mark.parametrize("blocks", [False, True], ids=["ownerless", "blocking"])
@in_the_world
async def test_the_template_goes_as_soon_as_its_control_plane_has(blocks):
    desk = Desk()
    desk.install(FAR, "FarPlane")
    spec = {"machineTemplate": {"infrastructureRef": m.ref(m.SIM, "SimMachineTemplate", "t")}}
    plane = m.manifest(FAR, "FarPlane", "c", spec, finalizers=["example.com/machines"])
    objects = [
        m.machine_template("t"),
        m.infra_cluster(),
        m.cluster(controlPlaneRef=m.ref(FAR, "FarPlane", "c")),
        plane,
    ]
    async with desk.running(objects):
        if blocks:
            (owner,) = desk.one("FarPlane")["metadata"]["ownerReferences"]
            await desk.edit(objects[0], ownerReferences=[owner | {"blockOwnerDeletion": True}])
        for obj in objects:
            await desk.delete(obj, "Foreground" if blocks else "Background")
        await asyncio.sleep(2000)
        assert desk.all("SimMachineTemplate")
        await desk.edit(plane, finalizers=None)
        await asyncio.sleep(10)
        assert [obj["kind"] for obj in desk.everything()] == []
