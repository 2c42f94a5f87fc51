"""Builds capyard's container image with no container engine and no root: `python -m tools.image [NAME] [--push]`.

The image has Debian's Python, the locked dependencies and this checkout. Building it needs Linux on x86_64.
"""

import argparse
import asyncio
import io
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from capyard.debian import archive as debian
from capyard.debian import mirror
from capyard.errors import Failure
from capyard.images import unpacking
from capyard.images.crane import Crane
from capyard.install.incluster import workload
from capyard.providers.local.image.oci import MANIFEST, ImageStore

CHECKOUT = Path(__file__).parents[1]

_PYTHON, _LIBRARY, _PACKAGES = "3.11", "usr/lib/python3.11", "usr/local/lib/python3.11/dist-packages"
_WITH_DEPENDENCIES = ("python3.11-minimal", "libpython3.11-stdlib", "libstdc++6")
_FILES_ONLY = ("ca-certificates", "coreutils", "netbase", "tzdata")
_PLATFORMS = ("manylinux1", "manylinux2010", "manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, 37)))
_COMMAND = f"#!/usr/bin/python{_PYTHON}\nfrom capyard.cli.main import main\n\nmain()\n"


def build(name: str, archive: Path) -> None:
    """Writes an archive for `ctr images import`, `podman load`, `docker load` or `crane push`."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        _install_debian(work, root := work / "root")
        _install_capyard(root)
        _compile(root)
        store = ImageStore(work)
        # Apart, so that a registry shares the lower layer between builds.
        (root / _PACKAGES / "capyard").rename(own := work / "capyard")
        layers = [
            store.add_layer({each.name: each for each in sorted(root.iterdir())}),
            store.add_layer({f"{_PACKAGES}/capyard": own, "opt/capyard/bin/capyard": _COMMAND.encode()}),
        ]
        settings = {"Entrypoint": ["/opt/capyard/bin/capyard"], "Env": ["PATH=/opt/capyard/bin:/usr/bin:/bin"]}
        store.add_image("image", layers, User="65532:65532", **settings)
        write_archive(store, "image", name, archive)


def write_archive(store: ImageStore, stored: str, name: str, archive: Path) -> None:
    """Writes one image of the store as an OCI layout, with Docker's index beside OCI's."""
    data = store.manifest(stored).read_bytes()
    manifest, described = json.loads(data), store.add_blob(MANIFEST, data)
    paths = {
        each["digest"]: f"blobs/{each['digest'].replace(':', '/')}"
        for each in (described, manifest["config"], *manifest["layers"])
    }
    _, config, *layers = paths.values()
    named = described | {"annotations": {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}}
    indexes = {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": {"schemaVersion": 2, "manifests": [named]},
        "manifest.json": [{"Config": config, "RepoTags": [name], "Layers": layers}],
    }
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "w", dereference=True) as tar:
        for file, content in indexes.items():
            entry, text = tarfile.TarInfo(file), json.dumps(content).encode()
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text))
        for digest, path in paths.items():
            tar.add(store.blob(digest), path)


def _install_debian(work: Path, root: Path) -> None:
    """Unpacks the packages, and runs none of their scripts."""
    source = mirror.find()
    index = debian.index(source, debian.BOOKWORM)

    def files_of(name: str) -> Path:
        with debian.contents(debian.download(source, index[name], work)) as content:
            content.fileobj.seek(0)
            (layer := work / f"{name}.tar").write_bytes(content.fileobj.read())
        return layer

    with ThreadPoolExecutor(4) as pool:
        unpacking.unpack(pool.map(files_of, [*debian.with_dependencies(index, _WITH_DEPENDENCIES), *_FILES_ONLY]), root)
    for unused in "man", "info", "locale":
        shutil.rmtree(root / "usr/share" / unused, ignore_errors=True)
    authorities = sorted(root.glob("usr/share/ca-certificates/*/*.crt"))
    (root / "etc/ssl/certs/ca-certificates.crt").write_bytes(b"\n".join(map(Path.read_bytes, authorities)))
    (root / "usr/lib/ssl").mkdir(exist_ok=True)
    (root / "usr/lib/ssl/cert.pem").symlink_to("/etc/ssl/certs/ca-certificates.crt")
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)


def _install_capyard(root: Path) -> None:
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--root-user-action=ignore",
    ]
    wheels = [
        "--only-binary=:all:",
        f"--python-version={_PYTHON}",
        *(f"--platform={each}_x86_64" for each in _PLATFORMS),
    ]
    locked = ["--require-hashes", "--no-deps", "--requirement", CHECKOUT / "requirements.lock"]
    subprocess.run([*pip, *wheels, *locked, "--no-compile", "--target", root / _PACKAGES], check=True)
    shutil.rmtree(root / _PACKAGES / "bin", ignore_errors=True)
    shutil.copytree(
        CHECKOUT / "src/capyard", root / _PACKAGES / "capyard", ignore=shutil.ignore_patterns("__pycache__")
    )


def _compile(root: Path) -> None:
    """With the image's own Python. A Pod's files are read-only, so it would compile them at every start."""
    libraries = f"{root}/lib/x86_64-linux-gnu:{root}/usr/lib/x86_64-linux-gnu"
    python = [
        root / "lib64/ld-linux-x86-64.so.2",
        "--library-path",
        libraries,
        root / f"usr/bin/python{_PYTHON}",
        "-ISB",
    ]
    options = ["-qf", "--invalidation-mode=unchecked-hash", "-s", root, "-p", "/"]
    subprocess.run([*python, "-m", "compileall", *options, root / _LIBRARY, root / _PACKAGES], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default=workload.IMAGE, help="such as registry.example.com/capyard:1")
    parser.add_argument("--push", action="store_true", help="push it too, with your Docker login")
    arguments, archive = parser.parse_args(), CHECKOUT / "dist/capyard-image.tar"
    try:
        build(arguments.name, archive)
        print(f"Built {arguments.name} in {archive}")
        if arguments.push:
            print("Pushed", asyncio.run(Crane().run("push", archive, arguments.name)).decode().strip())
    except (Failure, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
