import pytest
import yaml

from capyard.providers.local.guest.kubeadm import amend, api_port

INIT = """---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3

---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  taints: null
"""


def documents(text):
    parsed = list(yaml.safe_load_all(text))
    assert len({document["kind"] for document in parsed}) == len(parsed)
    return {document["kind"]: document for document in parsed}


def test_init_leaves_the_kernels_connection_table_alone():
    amended = documents(amend(INIT))
    assert amended["KubeProxyConfiguration"]["conntrack"] == {"maxPerCore": 0}
    assert amended["ClusterConfiguration"] == next(yaml.safe_load_all(INIT))


def test_a_users_kube_proxy_settings_are_kept():
    users = "---\nkind: KubeProxyConfiguration\nmode: nftables\nconntrack: {maxPerCore: 9, min: 5}\n"
    proxy = documents(amend(INIT + users))["KubeProxyConfiguration"]
    assert (proxy["mode"], proxy["conntrack"]) == ("nftables", {"maxPerCore": 0, "min": 5})


@pytest.mark.parametrize(
    ("registration", "ignored"),
    [
        ("", ["SystemVerification", "NumCPU"]),
        ("nodeRegistration: null", ["SystemVerification", "NumCPU"]),
        ("nodeRegistration: {ignorePreflightErrors: [Swap]}", ["Swap", "SystemVerification", "NumCPU"]),
        ("nodeRegistration: {ignorePreflightErrors: [All]}", ["All"]),
    ],
)
def test_a_join_only_skips_the_checks_of_the_host(registration, ignored):
    assert documents(amend(f"kind: JoinConfiguration\n{registration}")) == {
        "JoinConfiguration": {"kind": "JoinConfiguration", "nodeRegistration": {"ignorePreflightErrors": ignored}}
    }


def test_values_keep_their_spelling():
    values = "a: 0644\nb: '1.10'\nc: 12:30\nd: 2026-01-01\ne: on\n"
    assert values in amend(f"kind: JoinConfiguration\n{values}")


def test_json_comes_out_in_a_form_that_kubeadm_reads():
    amended = amend('{"kind": "InitConfiguration"}\n---\n{"kind": "ClusterConfiguration"}')
    assert [part[:6] for part in amended.split("\n---\n")] == ['"kind"', '"kind"', "apiVer"]


@pytest.mark.parametrize(
    ("config", "port"),
    [
        (INIT, None),
        (INIT + "localAPIEndpoint: {bindPort: 7443}", "7443"),
        ("kind: JoinConfiguration\ncontrolPlane: {localAPIEndpoint: {bindPort: 8443}}", "8443"),
    ],
)
def test_the_api_servers_port_is_found(config, port):
    assert api_port(config) == port
