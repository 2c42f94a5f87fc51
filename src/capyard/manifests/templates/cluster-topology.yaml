# The built-in class, and a Cluster of it. PROVIDER, CLASS and SITE_SPEC are filled in before the variables are read.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [10.244.0.0/16]
    services:
      cidrBlocks: [10.96.0.0/12]
  topology:
    classRef:
      name: ${CLASS}
    version: ${KUBERNETES_VERSION:=v1.34.3}
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - name: workers
          class: default-worker
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: site
        value: ${SITE_SPEC}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: ${CLASS}
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
      kind: ${PROVIDER}ClusterTemplate
      name: ${CLASS}
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: ${CLASS}
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
        kind: ${PROVIDER}MachineTemplate
        name: ${CLASS}
  workers:
    machineDeployments:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: ${CLASS}
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: ${PROVIDER}MachineTemplate
            name: ${CLASS}
  variables:
    - name: site
      required: false
      schema:
        openAPIV3Schema:
          description: Fields for the spec of the ${PROVIDER}Cluster.
          type: object
          x-kubernetes-preserve-unknown-fields: true
    - name: host
      required: false
      schema:
        openAPIV3Schema:
          description: Fields for the spec of each ${PROVIDER}Machine. The control plane and each entry can override it.
          type: object
          x-kubernetes-preserve-unknown-fields: true
    - name: preKubeadmCommands
      required: false
      schema:
        openAPIV3Schema:
          description: Commands that each host runs before kubeadm.
          type: array
          items:
            type: string
  patches:
    - name: site
      enabledIf: "{{ not (empty .site) }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: ${PROVIDER}ClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - op: add
              path: /spec/template/spec
              valueFrom:
                variable: site
    - name: host
      enabledIf: "{{ not (empty .host) }}"
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
            kind: ${PROVIDER}MachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass:
                names: ["*"]
          jsonPatches:
            - op: add
              path: /spec/template/spec
              valueFrom:
                variable: host
    - name: preKubeadmCommands
      enabledIf: "{{ not (empty .preKubeadmCommands) }}"
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/preKubeadmCommands
              valueFrom:
                variable: preKubeadmCommands
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass:
                names: ["*"]
          jsonPatches:
            - op: add
              path: /spec/template/spec/preKubeadmCommands
              valueFrom:
                variable: preKubeadmCommands
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ${PROVIDER}ClusterTemplate
metadata:
  name: ${CLASS}
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: ${PROVIDER}MachineTemplate
metadata:
  name: ${CLASS}
spec:
  template:
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: ${CLASS}
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration:
          nodeRegistration:
            name: "{{ ds.meta_data.hostname }}"
        joinConfiguration:
          nodeRegistration:
            name: "{{ ds.meta_data.hostname }}"
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${CLASS}
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.hostname }}"
