# A pod for the cluster of local.yaml. Its image comes with the nodes, so it starts without a network.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels:
      app: hello
  template:
    metadata:
      labels:
        app: hello
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: hello
          image: capyard.local/busybox:1
          command: [sh, -c, "echo Hello from $HOSTNAME; while sleep 3600; do :; done"]
