"""When the certificates in a cluster's Secrets expire."""

from datetime import datetime

from capyard.api import keys
from capyard.kube import kubeconfig, pki
from capyard.kube.core import Secret

PURPOSES = (keys.CLUSTER_CA, keys.ETCD_CA, keys.PROXY_CA, keys.ETCD_CLIENT, keys.KUBECONFIG)


def soonest(secret: Secret, purpose: str) -> datetime | None:
    """When the first of a Secret's certificates expires. None for a kubeconfig that holds a token instead."""
    pem = secret.data.get("tls.crt", b"")
    if purpose == keys.KUBECONFIG:
        identity = kubeconfig.from_bytes(secret.data.get("value", b""), "value").identity
        if identity is None:
            return None
        pem = identity.cert
    return min(certificate.not_valid_after_utc for certificate in pki.certificates(pem))
