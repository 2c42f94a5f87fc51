"""`capyard init` on the embedded plane, with a small provider that runs from its image."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from capyard.providers.local.image.oci import ImageStore
from tests.support import registry, tiny
from tests.support.kube import Refused, condition
from tests.support.needs import skip_or_fail
from tests.support.plane import PROGRAM, temporary_plane
from tests.support.tiny import OPERATOR, PART, TOKEN

MANAGER = ("Deployment", "tiny-controller-manager")
OLD_KIND = "infrastructure.cluster.x-k8s.io/v1alpha1/TinyCluster"
KIND = "infrastructure.cluster.x-k8s.io/v1alpha2/TinyCluster"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The flag that names the provider's releases, and the store of its image."""
    folder = tmp_path_factory.mktemp("tiny")
    tiny.add_image(store := ImageStore(folder), "v1")
    return ("--config", tiny.publish(folder, "v1.0.0", "v1.1.0")), store


def install(plane, release, cache):
    """The registry is gone afterwards, so all that follows needs none."""
    config, store = release
    with registry.serving(store) as address:
        plane.environment |= {"TINY_TOKEN": TOKEN, "TINY_IMAGE": f"{address}/tiny:v1"}
        plane.environment["XDG_CACHE_HOME"] = registry.cache_without_images(cache)
        plane.up()
        plane.run("init", "--infrastructure", "tiny:v1.0.0", *config)
    plane.kube().apply(tiny.cluster("one"))


@pytest.fixture(scope="module")
def installed(release, tmp_path_factory):
    with temporary_plane() as plane:
        install(plane, release, tmp_path_factory.mktemp("cache"))
        yield plane


def reported(plane, **expected):
    """What the manager says of itself in a TinyCluster's status, once that includes what is expected."""
    kube = plane.kube()

    def status():
        found = kube.get(KIND, "one")["status"]
        return expected.items() <= found.items() and found

    return kube.wait(status, f"a status with {expected}")


def runtime(plane, part=PART):
    """What `status` would show, without the cost of a command."""
    return json.loads((plane.home / "plane/run/runtime.json").read_text())["managers"][part]


def ready_pid(plane, but=None):
    def pid():
        manager = runtime(plane)
        return manager["isReady"] and manager["process"]["pid"] != but and manager["process"]["pid"]

    return plane.kube().wait(pid, "a ready manager")


def listening_addresses(pid):
    sockets = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            sockets.add(str(descriptor.readlink()))
    rows = [row.split() for table in Path(f"/proc/{pid}/net").glob("tcp*") for row in table.read_text().splitlines()]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def check_it_works(plane):
    kube = plane.kube()
    with pytest.raises(Refused, match="not tiny"):
        kube.create(tiny.cluster("large", size=10))
    assert kube.get(OLD_KIND, "one")["apiVersion"].endswith("v1alpha1")
    assert reported(plane)["mayListSecrets"] is False
    assert listening_addresses(ready_pid(plane)) == ["0100007F"] * 2
    assert "prepared by the init container" in plane.logs(OPERATOR)


def test_a_provider_runs_from_its_image_with_its_own_rights_on_loopback(installed):
    check_it_works(installed)
    status, kube = installed.status(), installed.kube("tiny-system")
    assert status["ready"] and not status["problems"] and {PART, OPERATOR} <= status["parts"].keys()
    assert reported(installed)["flags"] == ["--region=north", "--fine"]
    assert kube.get(*MANAGER)["status"]["availableReplicas"] == 1
    assert list(
        json.loads(kube.get("Service", "webhooks")["metadata"]["annotations"]["capyard.dev/loopback-ports"])
    ) == ["443"]


def test_credentials_stay_out_of_logs_and_in_private_files(installed):
    assert "Logging in with [hidden]" in installed.logs(PART)
    files = [Path(folder, name) for folder, _, names in os.walk(installed.home) for name in names]
    holders = [
        each for each in files if each.is_file() and not each.is_symlink() and TOKEN.encode() in each.read_bytes()
    ]
    outside_etcd = [each for each in holders if "etcd" not in each.parts]
    assert [(each.name, each.stat().st_mode & 0o777) for each in outside_etcd] == [("token", 0o600)]


def test_a_manager_is_restarted_when_it_dies_or_its_settings_change(installed):
    kube, first = installed.kube("tiny-system"), ready_pid(installed)
    os.kill(first, signal.SIGKILL)
    ready_pid(installed, but=first)
    kube.patch("Secret", "credentials", {"stringData": {"token": "another-t0ken"}})
    reported(installed, token=hashlib.sha256(b"another-t0ken").hexdigest())
    kube.patch("ConfigMap", "settings", {"data": {"REGION": "south"}})
    reported(installed, flags=["--region=south", "--fine"])
    last = ready_pid(installed)
    installed.kubectl("-n", "tiny-system", "rollout", "restart", "deployment/tiny-controller-manager")
    installed.kubectl("-n", "tiny-system", "rollout", "status", "deployment/tiny-controller-manager")
    assert runtime(installed)["process"]["pid"] != last


def test_the_api_can_stop_a_manager_but_not_choose_its_code(installed):
    kube, pid = installed.kube("tiny-system"), ready_pid(installed)

    def edit(**fields):
        kube.patch(
            *MANAGER, {"spec": {"template": {"spec": {"containers": [{"name": "manager", **fields}]}}}}, how="strategic"
        )

    edit(command=["/bin/sh"])
    stuck = kube.wait_for(*MANAGER, "Progressing", "False")
    assert "not the one that `capyard init` recorded" in condition(stuck, "Progressing")["message"]
    assert ready_pid(installed) == pid
    edit(command=None)
    kube.scale(*MANAGER, 0)
    kube.wait(lambda: runtime(installed)["state"] == "stopped")
    assert not Path(f"/proc/{pid}").exists()
    with pytest.raises(Refused, match="nothing serves this Service"):
        kube.create(tiny.cluster("two"))
    kube.scale(*MANAGER, 1)
    ready_pid(installed)


def test_a_crd_that_a_manager_installs_later_converts_through_its_service_unchanged(installed):
    """As Azure's operator does, which restarts for ever if it finds its CRDs edited."""
    kube, kind = installed.kube(), "CustomResourceDefinition"
    crd = kube.get(kind, "tinyclusters.infrastructure.cluster.x-k8s.io")
    crd["metadata"] = {"name": "disks.late.example.com"}
    crd["metadata"]["annotations"] = {"cert-manager.io/inject-ca-from": "tiny-system/serving"}
    crd["spec"] |= {"group": "late.example.com", "names": {"kind": "Disk", "plural": "disks"}}
    address = crd["spec"]["conversion"]["webhook"]["clientConfig"]
    bundle = address.pop("caBundle")
    kube.create(crd)
    disk = {"apiVersion": "late.example.com/v1alpha1", "kind": "Disk", "metadata": {"name": "d"}}
    kube.wait(lambda: kube.request("POST", "/apis/late.example.com/v1alpha1/namespaces/default/disks", disk))
    stored = kube.get(kind, "disks.late.example.com")["spec"]["conversion"]["webhook"]["clientConfig"]
    assert stored == address | {"caBundle": bundle}
    kube.delete(kind, "disks.late.example.com")


def test_an_upgrade_that_does_not_start_says_why_and_is_undone(installed, release):
    upgrade = ("upgrade", "provider", "tiny:v1.1.0", *release[0], "--yes")
    failed = installed.run(*upgrade, env={"TINY_FLAG": "--broken"}, check=False)
    assert failed.returncode == 1 and "the cloud is on fire" in failed.stderr
    assert runtime(installed)["isReady"]
    check_it_works(installed)


def test_managers_are_back_after_up_and_go_with_their_provider(installed):
    pid = ready_pid(installed)
    installed.run("down")
    assert not Path(f"/proc/{pid}").exists() and not list(installed.home.glob("plane/managers/roots/*"))
    installed.up()
    assert runtime(installed)["isReady"] and runtime(installed, OPERATOR)["isReady"]
    check_it_works(installed)
    installed.kube().delete(KIND, "one")
    installed.run("delete", "provider", "tiny", "--yes")
    assert not {PART, OPERATOR} & installed.status()["parts"].keys()


@pytest.mark.e2e
def test_two_homes_run_one_provider_and_one_of_them_without_user_namespaces(release, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "true"], check=False).returncode:
        skip_or_fail("this computer allows no user namespaces")
    # The limit holds only inside the namespace that `unshare` makes, and the plane is left no capability there.
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all --inh-caps=-all "$@"'
    with temporary_plane() as usual, temporary_plane() as limited:
        limited.program = ("unshare", "--map-root-user", "sh", "-c", forbid, "sh", *PROGRAM)
        for plane, has_own_root in ((usual, True), (limited, False)):
            install(plane, release, tmp_path / str(has_own_root))
            reported(plane, hasOwnRoot=has_own_root)
        check_it_works(usual)
        check_it_works(limited)


@pytest.mark.e2e
def test_an_own_program_outlives_its_file_and_a_hang_but_not_its_supervisor(own_plane, release, tmp_path):
    plane, program = own_plane, tmp_path / "manager"
    program.write_text(f"#!{sys.executable}\n{tiny.PROGRAM.read_text()}")
    program.chmod(0o755)
    plane.environment |= {"TINY_TOKEN": TOKEN, "TINY_IMAGE": "127.0.0.1:1/never-pulled"}
    plane.up()
    plane.run("init", "--infrastructure", "tiny", *release[0], "--program", f"tiny={program}")
    program.unlink()
    plane.kube().apply(tiny.cluster("one"))
    check_it_works(plane)

    os.kill(hung := ready_pid(plane), signal.SIGSTOP)
    pid = ready_pid(plane, but=hung)
    assert "liveness probe" in plane.status()["problems"][0]
    plane.restart("etcd")
    pid = ready_pid(plane, but=pid)
    os.kill(plane.status()["pid"], signal.SIGKILL)
    plane.kube().wait(lambda: not Path(f"/proc/{pid}/fd/1").exists(), "the manager to end")
    plane.up()
    check_it_works(plane)
    plane.run("down", "--purge")
    assert not plane.home.exists()


@pytest.mark.e2e
def test_a_lost_cache_is_filled_again_with_the_pinned_image(own_plane, release, tmp_path):
    plane, (config, _), store = own_plane, release, ImageStore(tmp_path)
    tiny.add_image(store, "v1")
    with registry.serving(store) as address:
        plane.environment |= {"TINY_TOKEN": TOKEN, "TINY_IMAGE": f"{address}/tiny:v1"}
        plane.environment["XDG_CACHE_HOME"] = registry.cache_without_images(tmp_path / "cache")
        plane.up()
        plane.run("init", "--infrastructure", "tiny", *config)
        plane.run("down")
        shutil.rmtree(tmp_path / "cache/capyard/images")
        store.manifest("v1").unlink()
        store.add_image("v1", [store.add_layer({"other": b""})])
        assert "warning" not in plane.up().stderr
    plane.kube().apply(tiny.cluster("one"))
    check_it_works(plane)
