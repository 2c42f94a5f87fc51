import base64
import json

import pytest

from capyard.kube import kubeconfig
from capyard.kube.kubeconfig import KubeconfigError
from capyard.kube.pki import KeyPair


def document(cluster=(), user=(), **context):
    return {
        "current-context": "x",
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", **dict(cluster)}}],
        "users": [{"name": "u", "user": dict(user)}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", **context}}],
    }


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def encoded(data):
    return base64.encodebytes(data).decode()


def test_embedded_credentials_are_decoded_and_never_shown():
    user = {"client-certificate-data": encoded(b"cert"), "client-key-data": encoded(b"hunter2"), "token": "hunter2"}
    cluster = {"certificate-authority-data": encoded(b"ca" * 99), "tls-server-name": "kubernetes"}
    config = kubeconfig.from_bytes(json.dumps(document(cluster, user, namespace="prod")).encode())
    assert (config.ca, config.identity, config.token) == (b"ca" * 99, KeyPair(b"cert", b"hunter2"), "hunter2")
    assert (config.namespace, config.server_name, config.verify) == ("prod", "kubernetes", True)
    assert "hunter2" not in repr(config)


def test_the_first_file_to_define_a_name_wins_and_paths_are_relative_to_it(tmp_path):
    first = write(tmp_path / "a/config", {"clusters": None, "users": [{"name": "u", "user": {"tokenFile": "token"}}]})
    second = write(tmp_path / "b/config", document({"certificate-authority": "ca.crt"}, {"token": "loses"}))
    third = write(tmp_path / "c/config", document({"server": "https://127.0.0.1:2"}) | {"current-context": "other"})
    (tmp_path / "b/ca.crt").write_bytes(b"ca")
    config = kubeconfig.load([tmp_path / "absent", first, second, third])
    assert (config.server, config.ca, config.context) == ("https://127.0.0.1:1", b"ca", "x")
    assert (config.token, config.token_file) == ("", tmp_path / "a/token")


@pytest.mark.parametrize(("command", "expected"), [("login", "login"), ("./bin/login", "{}/bin/login")])
def test_a_plugin_is_found_on_the_path_or_beside_the_file(tmp_path, command, expected):
    plugin = {"command": command, "apiVersion": "client.authentication.k8s.io/v1", "args": None, "env": None}
    config = kubeconfig.load([write(tmp_path / "config", document(user={"exec": plugin}))])
    assert config.plugin.command == expected.format(tmp_path)


def test_impersonation_is_not_dropped(tmp_path):
    config = kubeconfig.load([write(tmp_path / "config", document(user={"as": "ann", "as-groups": ["a", "b"]}))])
    assert config.impersonation == (("Impersonate-User", "ann"), ("Impersonate-Group", "a"), ("Impersonate-Group", "b"))


@pytest.mark.parametrize(
    ("cluster", "user"),
    [
        ({"certificate-authority": "file"}, {}),
        ({}, {"client-certificate": "file"}),
        ({}, {"client-certificate-data": "eA==", "client-key": "file"}),
        ({}, {"tokenFile": "file"}),
        ({}, {"exec": {"command": "true", "apiVersion": "client.authentication.k8s.io/v1"}}),
    ],
)
def test_a_secret_can_neither_read_files_nor_run_programs(cluster, user):
    with pytest.raises(KubeconfigError, match="refused in a kubeconfig from a Secret"):
        kubeconfig.from_bytes(json.dumps(document(cluster, user)).encode())


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({}, "no current-context"),
        (document() | {"current-context": "y"}, r"no context is named 'y' \(there are: x\)"),
        (document() | {"users": []}, "no user is named 'u'"),
        (document({"server": ""}), "`server` must be an address"),
        (document({"server": "https://host:port"}), "`server` must be an address"),
        (document({"server": "https://ann:hunter2@host"}), "`server` must be an address"),
        (document({"proxy-url": "socks5://ann:hunter2@host"}), "SOCKS is not supported"),
        (document({"certificate-authority": "absent"}), "cannot read certificate-authority .*absent"),
        (document(user={"client-key-data": "hunter2!"}), "not a kubeconfig.*client-key-data"),
        (document(user={"client-key-data": "eA=="}), "needs both"),
        (document(user={"auth-provider": {"name": "oidc"}}), "use a certificate, a token or `exec`"),
        (["hunter2"], "not a kubeconfig"),
    ],
)
def test_an_unusable_kubeconfig_is_named_with_its_fault(tmp_path, value, expected):
    with pytest.raises(KubeconfigError, match=f"{tmp_path}/config: .*{expected}") as caught:
        kubeconfig.load([write(tmp_path / "config", value)])
    assert "hunter2" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(KubeconfigError, match=f"there is no kubeconfig at {tmp_path}/absent"):
        kubeconfig.load([tmp_path / "absent"])


def test_a_pod_uses_its_service_account(tmp_path, monkeypatch):
    for name, content in {"token": "t", "ca.crt": "ca", "namespace": "capyard\n"}.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(kubeconfig, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert kubeconfig.in_cluster() is None
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    expected = {"server": "https://[::1]:443", "namespace": "capyard", "ca": b"ca", "token_file": tmp_path / "token"}
    assert kubeconfig.in_cluster() == kubeconfig.Config(**expected)
