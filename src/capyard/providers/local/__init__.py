"""Local: real kubeadm nodes in Linux namespaces on this computer. `provider.py` is the way in."""
