"""A virtual computer: Debian's kernel and systemd with cgroup v2 alone, running the Local provider under test."""

import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import capyard
from capyard import places
from capyard.debian import mirror
from capyard.providers.local.image import layout

TOOLS = ("debootstrap", "mke2fs", "qemu-system-x86_64")
_LOCK = Path(__file__).parents[2] / "requirements.lock"
_PACKAGES = "systemd-sysv,udev,python3,linux-image-amd64"
_LIBRARY = "usr/local/lib/python3.11/dist-packages"
_OUTSIDE, _INSIDE = "10.0.2.2", "10.0.2.15"  # QEMU's names for our loopback, and for the guest.
_KERNEL_FLAGS = "root=/dev/vda rw console=ttyS0 systemd.debug_shell=ttyS1 cgroup_no_v1=all mitigations=off quiet"
# Emulation is too slow for Kubernetes' built-in timeouts. Told that its counter runs at 15 GHz, the guest takes about
# five of our seconds for one. Its date is kept right, for the sake of certificates.
_SLOW_CLOCK = "tsc_early_khz=15000000 tsc=reliable clocksource=tsc no_timer_check"
_DATE = """[Service]
ExecStart=sh -c 'while date -s @$(cat /sys/class/rtc/rtc0/since_epoch) >/dev/null; do sleep 10; done'
"""

_NETWORK = f"[Match]\nName=en*\n[Network]\nAddress={_INSIDE}/24\n"
_PROVIDER = """[Unit]
Wants=systemd-networkd-wait-online.service api.socket endpoint.socket
After=systemd-networkd-wait-online.service api.socket endpoint.socket
[Service]
Environment=HOME=/root
ExecStart=python3 -m capyard run --only local --kubeconfig /root/kubeconfig
Restart=always
StandardOutput=journal+console
"""


def debian():
    """The guest's packages. They are installed once, and kept in the cache."""
    root = places.cache() / "tests/guest"
    if not root.exists():
        shutil.rmtree(partial := root.with_suffix(".partial"), ignore_errors=True)
        command = ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm", partial, mirror.find()]
        subprocess.run(["unshare", "--mount", *command], check=True)
        partial.rename(root)
    return root


def assemble(root):
    """Debian, capyard and the node image. Needs the network."""
    subprocess.run(["cp", "-a", debian(), root], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--python-version", "3.11", "--only-binary", ":all:"]
    subprocess.run([*pip, "--target", root / _LIBRARY, "--require-hashes", "-r", _LOCK], check=True)
    shutil.copytree(Path(capyard.__file__).parent, root / _LIBRARY / "capyard")
    subprocess.run(["chroot", root, "/usr/bin/python3", "-m", "compileall", "-q", f"/{_LIBRARY}"], check=True)
    (nodes := root / "root/.cache/capyard/nodes").mkdir(parents=True)
    subprocess.run(["cp", "-a", layout.current(), nodes], check=True)


@contextmanager
def booted(root, kubeconfig, endpoint_port):
    """The API server of the kubeconfig, and the cluster's endpoint, have one loopback address inside and out."""
    (api_port,) = re.findall(r"https://127\.0\.0\.1:(\d+)", kubeconfig.read_text())
    shutil.copy(kubeconfig, root / "root/kubeconfig")
    units = root / "etc/systemd/system"
    _forward(units / "api", f"127.0.0.1:{api_port}", f"{_OUTSIDE}:{api_port}")
    _forward(units / "endpoint", f"{_INSIDE}:{endpoint_port}", f"127.0.0.1:{endpoint_port}")
    (root / "etc/systemd/network/qemu.network").write_text(_NETWORK)
    for name, text in {"capyard.service": _PROVIDER, "date.service": _DATE}.items():
        (units / name).write_text(text)
        (units / "multi-user.target.wants" / name).symlink_to(f"../{name}")
    folder = root.parent
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "12G"], check=True)
    command = [
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-m", "4G", "-smp", "2"),
        *("-accel", "tcg", "-cpu", "Westmere"),
        *("-kernel", root / "vmlinuz", "-initrd", root / "initrd.img", "-append", f"{_KERNEL_FLAGS} {_SLOW_CLOCK}"),
        *("-drive", "file=disk,format=raw,if=virtio,cache=unsafe", "-device", "virtio-rng-pci"),
        *("-nic", f"user,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:{endpoint_port}-:{endpoint_port}"),
        *("-serial", "file:console.log", "-serial", "unix:shell,server,nowait"),
    ]
    with subprocess.Popen(command, cwd=folder) as qemu:
        try:
            yield Guest(folder)
        finally:
            qemu.kill()
            (folder / "disk").unlink()
            shutil.rmtree(root)


class Guest:
    def __init__(self, folder):
        self._folder = folder

    def console(self):
        return (self._folder / "console.log").read_text(errors="replace")[-4000:]

    def run(self, command):
        """Its output, through systemd's debug shell."""
        with socket.socket(socket.AF_UNIX) as shell:
            shell.settimeout(300)
            shell.connect(str(self._folder / "shell"))
            shell.sendall(f"printf '<%s>' out; {command}; printf '<%s>' end\n".encode())
            output = b""
            while b"<end>" not in output:
                output += (chunk := shell.recv(4096))
                assert chunk, self.console()
        return output.decode().partition("<out>")[2].partition("<end>")[0].strip()


def _forward(unit, listen, to):
    unit.with_suffix(".socket").write_text(f"[Socket]\nListenStream={listen}\nFreeBind=yes\n")
    unit.with_suffix(".service").write_text(f"[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd {to}\n")
