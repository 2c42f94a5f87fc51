"""Manifests of a MachinePool on Sim, called `<cluster>-mp` like its SimMachinePool and its KubeadmConfig."""

from capyard.kube.patches import merge_patch
from tests.support import manifests as m

POOL_LABEL = "cluster.x-k8s.io/pool-name"


def machine_pool(cluster_name="c", replicas=2, version=m.VERSION, infrastructure=(m.SIM, "SimMachinePool"), **spec):
    name = f"{cluster_name}-mp"
    machine = {
        "clusterName": cluster_name,
        "version": version,
        "bootstrap": {"configRef": m.ref(m.BOOTSTRAP, "KubeadmConfig", name)},
        "infrastructureRef": m.ref(*infrastructure, name),
    }
    base = {"clusterName": cluster_name, "replicas": replicas, "template": {"spec": machine}}
    return m.manifest(m.CORE, "MachinePool", name, merge_patch(base, spec))


def pool_config(cluster_name="c"):
    return m.manifest(m.BOOTSTRAP, "KubeadmConfig", f"{cluster_name}-mp", {"format": "cloud-config"})


def sim_pool(cluster_name="c", replicas=2, version=m.VERSION, **spec):
    hosts = m.manifest(m.SIM, "SimMachinePool", f"{cluster_name}-mp", {})
    return [pool_config(cluster_name), hosts, machine_pool(cluster_name, replicas, version, **spec)]
