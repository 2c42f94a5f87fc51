"""Values for the published templates' variables. Nothing that they name exists, and no address leaves loopback."""

VARIABLES = {
    "CLUSTER_CLASS_NAME": "class",
    "CONTROL_PLANE_ENDPOINT_IP": "127.0.0.1",
    "KUBERNETES_VERSION": "v1.34.3",
    "CPI_IMAGE_K8S_VERSION": "v1.34.0",
    "NODE_IPAM_POOL_API_GROUP": "ipam.cluster.x-k8s.io",
    "NODE_IPAM_POOL_KIND": "InClusterIPPool",
    "OPENSTACK_CLOUD_CACERT_B64": "Cg==",
    "OPENSTACK_CLOUD_YAML_B64": "Cg==",
    "VSPHERE_SSH_AUTHORIZED_KEY": "ssh-ed25519 AAAA me@example.test",
}


def published(shared_data):
    return sorted((shared_data / "templates").glob("*/*.yaml"))


def values_for(required):
    return {name: name.lower().replace("_", "-") for name in required if "COUNT" not in name} | VARIABLES
