# A provider in the shape of Azure's: a manager with webhooks, and a second Deployment with an init container.
apiVersion: v1
kind: Namespace
metadata: {name: tiny-system}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tinyclusters.infrastructure.cluster.x-k8s.io
  labels: {cluster.x-k8s.io/v1beta2: v1alpha2}
  annotations: {cert-manager.io/inject-ca-from: tiny-system/serving}
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: TinyCluster, plural: tinyclusters}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {service: {namespace: tiny-system, name: webhooks, path: /convert}}
  versions:
    - name: v1alpha1
      served: true
      storage: false
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
    - name: v1alpha2
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: manager, namespace: tiny-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tiny-manager}
rules:
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [tinyclusters, tinyclusters/status], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tiny-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tiny-manager}
subjects: [{kind: ServiceAccount, name: manager, namespace: tiny-system}]
---
apiVersion: v1
kind: Secret
metadata: {name: credentials, namespace: tiny-system}
stringData: {token: "${TINY_TOKEN}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: tiny-system}
data: {REGION: north}
---
apiVersion: v1
kind: Service
metadata: {name: webhooks, namespace: tiny-system}
spec:
  selector: {app: manager}
  ports: [{port: 443, targetPort: webhooks}]
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: self, namespace: tiny-system}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: serving, namespace: tiny-system}
spec:
  secretName: serving-cert
  dnsNames: [webhooks.tiny-system.svc]
  issuerRef: {kind: Issuer, name: self}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: tiny
  annotations: {cert-manager.io/inject-ca-from: tiny-system/serving}
webhooks:
  - name: size.tiny.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: tiny-system, name: webhooks, path: /validate}}
    rules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: [v1alpha2]
        resources: [tinyclusters]
        operations: [CREATE]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tiny-controller-manager, namespace: tiny-system}
spec:
  selector: {matchLabels: {app: manager}}
  template:
    metadata: {labels: {app: manager}}
    spec:
      serviceAccountName: manager
      containers:
        - name: manager
          image: ${TINY_IMAGE}
          args: [--leader-elect, --region=$(REGION), "${TINY_FLAG:=--fine}"]
          envFrom: [{configMapRef: {name: settings}}]
          env: [{name: TOKEN_FILE, value: /home/.tiny/token}]
          ports: [{name: webhooks, containerPort: 9443}, {name: health, containerPort: 9440}]
          readinessProbe: {httpGet: {path: /readyz, port: health}, periodSeconds: 2}
          livenessProbe: {httpGet: {path: /healthz, port: health}, periodSeconds: 2, failureThreshold: 3}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs}
            - {name: credentials, mountPath: /home/.tiny}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: cert, secret: {secretName: serving-cert}}
        - {name: credentials, secret: {secretName: credentials}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: tiny-system}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      initContainers:
        - name: prepare
          image: ${TINY_IMAGE}
          args: [prepare]
          env: [{name: WORK, value: /output}]
          volumeMounts: [{name: work, mountPath: /output}]
      containers:
        - name: manager
          image: ${TINY_IMAGE}
          args: [operate]
          env: [{name: WORK, value: /input}]
          readinessProbe: {tcpSocket: {port: 9440}, periodSeconds: 2}
          volumeMounts: [{name: work, mountPath: /input}]
      volumes: [{name: work, emptyDir: {}}]
