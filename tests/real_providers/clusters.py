"""The manifests of the clusters `aws`, `k3s` and `sim`, and of the add-on. `web` comes from Hetzner's own template."""

from tests.real_providers import aws, hetzner
from tests.support import manifests as m

AWS, HETZNER = "infrastructure.cluster.x-k8s.io/v1beta2", "infrastructure.cluster.x-k8s.io/v1beta1"
IPAM, POOLS = "ipam.cluster.x-k8s.io/v1beta2", "ipam.cluster.x-k8s.io/v1alpha2"
HETZNER_LOGIN = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "hcloud"},
    "stringData": {"hcloud": hetzner.TOKEN},
}


def on_aws(subnet):
    """It has no load balancer, since moto's have names that nothing resolves."""
    host = {"instanceType": "t3.large", "sshKeyName": "", "ami": {"id": "ami-12c6146b"}}
    site = {
        "region": aws.REGION,
        "sshKeyName": "",
        "controlPlaneEndpoint": {"host": "127.0.0.1", "port": aws.API_PORT},
        "controlPlaneLoadBalancer": {"loadBalancerType": "disabled"},
        "network": {
            "vpc": {"availabilityZoneUsageLimit": 1},
            "cni": {"cniIngressRules": [{"description": "bgp", "protocol": "tcp", "fromPort": 179, "toPort": 179}]},
        },
    }
    group = {"minSize": 1, "maxSize": 5, "subnets": [{"id": subnet}], "refreshPreferences": {"disable": True}}
    machine = {
        "clusterName": "aws",
        "version": m.VERSION,
        "bootstrap": {"configRef": m.ref(m.BOOTSTRAP, "KubeadmConfig", "aws-pool")},
        "infrastructureRef": m.ref(AWS, "AWSMachinePool", "aws-pool"),
    }
    plain_host = host | {"cloudInit": {"insecureSkipSecretsManager": True}}
    return [
        m.cluster("aws", infrastructureRef=m.ref(AWS, "AWSCluster", "aws")),
        m.manifest(AWS, "AWSCluster", "aws", site),
        m.control_plane("aws", machineTemplate={"spec": {"infrastructureRef": {"kind": "AWSMachineTemplate"}}}),
        m.manifest(AWS, "AWSMachineTemplate", "aws-cp", {"template": {"spec": plain_host}}),
        m.manifest(
            m.CORE, "MachinePool", "aws-pool", {"clusterName": "aws", "replicas": 1, "template": {"spec": machine}}
        ),
        m.manifest(AWS, "AWSMachinePool", "aws-pool", group | {"awsLaunchTemplate": host}),
        m.manifest(m.BOOTSTRAP, "KubeadmConfig", "aws-pool", {"format": "cloud-config"}),
    ]


def k3s_on_hetzner():
    """It shares its credential with `web`. Its agents begin one patch release behind its server."""
    site = {
        "controlPlaneEndpoint": {"host": "", "port": 6443},
        "controlPlaneLoadBalancer": {"region": "fsn1"},
        "controlPlaneRegions": ["fsn1"],
        "hcloudNetwork": {"enabled": False},
        "hetznerSecretRef": {"name": "hcloud", "key": {"hcloudToken": "hcloud"}},
        "sshKeys": {"hcloud": [{"name": "key"}]},
    }
    template = {"apiVersion": HETZNER, "kind": "HCloudMachineTemplate", "name": "k3s", "namespace": "default"}
    server = {"replicas": 1, "version": "v1.34.4+k3s1", "machineTemplate": {"infrastructureRef": template}}
    server["kthreesConfigSpec"] = {"serverConfig": {"disableCloudController": True, "cloudProviderName": "external"}}
    agent = {
        "bootstrap": {"configRef": {"kind": "KThreesConfigTemplate"}},
        "infrastructureRef": m.ref(HETZNER, "HCloudMachineTemplate", "k3s"),
    }
    host = {"imageName": "ubuntu-24.04", "type": "cpx32"}
    return [
        m.cluster("k3s", infrastructureRef={"kind": "HetznerCluster"}, controlPlaneRef={"kind": "KThreesControlPlane"}),
        m.manifest(HETZNER, "HetznerCluster", "k3s", site),
        m.manifest(HETZNER, "HCloudMachineTemplate", "k3s", {"template": {"spec": host}}),
        m.manifest(m.CONTROL_PLANE, "KThreesControlPlane", "k3s-cp", server),
        m.manifest(m.BOOTSTRAP, "KThreesConfigTemplate", "k3s-md", {"template": {"spec": {}}}),
        m.deployment("k3s", 0, "v1.34.3+k3s1", template={"spec": agent}),
    ]


def on_sim():
    """The autoscaler may give it one worker, and it has a pool of addresses."""
    *objects, workers = m.sim_cluster("sim", workers=0)
    size = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
    workers["metadata"]["annotations"] = {f"{size}-min-size": "0", f"{size}-max-size": "1"}
    pool = {"addresses": ["127.0.2.10-127.0.2.20"], "prefix": 24}
    return [*objects, workers, m.manifest(POOLS, "InClusterIPPool", "pool", pool)]


def claim(name, owner):
    """As an infrastructure provider makes it for one of its objects."""
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
    spec = {"clusterName": "sim", "poolRef": m.ref(POOLS, "InClusterIPPool", "pool")}
    return m.manifest(IPAM, "IPAddressClaim", name, spec, ownerReferences=[reference], labels={m.CLUSTER_LABEL: "sim"})


def add_on(repository, version):
    spec = {"clusterSelector": {"matchLabels": {"greeted": "true"}}, "repoURL": repository, "version": version}
    spec |= {"chartName": "greeting", "releaseName": "greeting", "namespace": "default"}
    return m.manifest("addons.cluster.x-k8s.io/v1alpha1", "HelmChartProxy", "greeting", spec)


def workload():
    """Its Pod cannot run on a control-plane Node."""
    labels = {"app": "work"}
    pod = {"containers": [{"name": "work", "image": "work", "resources": {"requests": {"cpu": "100m"}}}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return m.manifest(
        "apps/v1", "Deployment", "work", {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    )
