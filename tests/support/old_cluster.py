"""A Sim cluster as people wrote it for v1beta1, in spellings that differ from what the server shows."""

from capyard.api.conversion import to_current
from capyard.kube import yaml
from tests.support import manifests
from tests.support.kube import is_true

TEXT = """\
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: c
  labels: {cni: any}
spec:
  paused: false
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: SimCluster, name: c}
  controlPlaneRef: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlane, name: c-cp}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SimCluster
metadata: {name: c}
spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SimMachineTemplate
metadata: {name: c}
spec:
  template:
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: c-cp}
spec:
  replicas: 1
  version: 1.34.3
  machineTemplate:
    nodeDrainTimeout: 10m
    infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: SimMachineTemplate, name: c}
  remediationStrategy: {maxRetry: 3}
  kubeadmConfigSpec:
    clusterConfiguration:
      clusterName: c
      apiServer:
        timeoutForControlPlane: 20m
        extraArgs: {profiling: "false", audit-log-path: "-", cloud-provider: ""}
        extraVolumes:
        - {name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit, readOnly: false}
      controllerManager: {}
      dns: {}
    initConfiguration:
      nodeRegistration:
        name: "{{ ds.meta_data.hostname }}"
        kubeletExtraArgs: {node-labels: a=b, eviction-hard: nodefs.available<0%}
    joinConfiguration:
      discovery: {timeout: 5m}
      nodeRegistration:
        name: "{{ ds.meta_data.hostname }}"
    files:
    - {path: /etc/motd, content: hello, append: false}
    preKubeadmCommands: []
    useExperimentalRetryJoin: true
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: c-md}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.hostname }}"
          taints: []
          kubeletExtraArgs: {v: "2", max-pods: "200"}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata: {name: c-md}
spec:
  clusterName: c
  replicas: 1
  minReadySeconds: 0
  revisionHistoryLimit: 1
  selector:
    matchLabels: {}
  strategy:
    rollingUpdate: {deletePolicy: Oldest}
  template:
    spec:
      clusterName: c
      version: 1.34.3
      nodeDrainTimeout: 90s
      bootstrap:
        configRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, name: c-md}
      infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: SimMachineTemplate, name: c}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineHealthCheck
metadata: {name: c-md}
spec:
  clusterName: c
  maxUnhealthy: 40%
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: c-md}
  unhealthyConditions:
  - {type: Ready, status: Unknown, timeout: 300s}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfig
metadata: {name: c-mp}
spec:
  joinConfiguration:
    discovery: {timeout: 2m}
    nodeRegistration:
      kubeletExtraArgs: {v: "2"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: SimMachinePool
metadata: {name: c-mp}
spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachinePool
metadata: {name: c-mp}
spec:
  clusterName: c
  replicas: 1
  template:
    spec:
      clusterName: c
      version: v1.34.3
      bootstrap:
        configRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfig, name: c-mp}
      infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: SimMachinePool, name: c-mp}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: addon}
data:
  a.yaml: '{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "addon"}}'
---
apiVersion: addons.cluster.x-k8s.io/v1beta1
kind: ClusterResourceSet
metadata: {name: addon}
spec:
  clusterSelector:
    matchLabels: {cni: any}
  resources:
  - {kind: ConfigMap, name: addon}
"""


def objects():
    return [document.value for document in yaml.load_all(TEXT.encode(), "old cluster")]


def the(kind):
    return next(obj for obj in objects() if obj["kind"] == kind)


def converted():
    return [to_current(obj).obj for obj in objects()]


def wait_until_complete(kube, machines=3):
    manifests.wait_until_complete(kube)
    kube.wait(lambda: sum(is_true(each, "Available") for each in kube.list("Machine")) == machines)
    kube.settle()
