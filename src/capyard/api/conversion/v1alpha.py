"""How the versions before v1beta1 differ from it. They are not served, so these rules are only followed upwards."""

from capyard.api.conversion.rules import Move, Removed, Table, within

OLD_POOL_GROUP = "exp.cluster.x-k8s.io"

_GONE = "no later version has this field"
_INLINE_DATA = Removed("bootstrap.data", "put the data into a Secret, and name that in dataSecretName")
_MACHINE_TEMPLATE = (
    *within("spec.template.spec", _INLINE_DATA),
    *(
        Removed(f"spec.template.metadata.{name}", "a template has only labels and annotations")
        for name in ("name", "generateName", "namespace", "ownerReferences")
    ),
)
_KUBEADM_SPEC = [Removed(f"clusterConfiguration.{name}", _GONE) for name in ("dns.type", "useHyperKubeImage")]
_MACHINE_VERSION = Removed("status.version", _GONE)

TABLES = {
    "v1alpha3": {
        "Cluster": Table(Move("status.controlPlaneInitialized", "status.controlPlaneReady")),
        "Machine": Table(*within("spec", _INLINE_DATA), _MACHINE_VERSION),
        "MachineSet": Table(*_MACHINE_TEMPLATE),
        "MachineDeployment": Table(*_MACHINE_TEMPLATE),
        "MachinePool": Table(*_MACHINE_TEMPLATE, Removed("spec.strategy", "a pool's provider decides how it rolls")),
        "KubeadmConfig": Table(*within("spec", *_KUBEADM_SPEC), Removed("status.bootstrapData", _GONE)),
        "KubeadmConfigTemplate": Table(*within("spec.template.spec", *_KUBEADM_SPEC)),
        "KubeadmControlPlane": Table(
            *within("spec.kubeadmConfigSpec", *_KUBEADM_SPEC),
            Move("spec.infrastructureTemplate", "spec.machineTemplate.infrastructureRef"),
            Move("spec.nodeDrainTimeout", "spec.machineTemplate.nodeDrainTimeout"),
            Move("spec.upgradeAfter", "spec.rolloutAfter"),
        ),
    },
    "v1alpha4": {
        "Machine": Table(_MACHINE_VERSION),
        "KubeadmControlPlaneTemplate": Table(
            *(
                Removed(f"spec.template.spec.{name}", "it now comes from the Cluster's topology and its class")
                for name in ("replicas", "version", "machineTemplate.infrastructureRef")
            )
        ),
    },
}
