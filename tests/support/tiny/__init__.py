"""`tiny`, a provider for tests: its release in a folder, and its image, packed from this computer's Python."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support import releases

PROGRAM = Path(__file__).with_name("manager.py")
TOKEN = "t0ken-of-the-tiny-cloud"
PART, OPERATOR = "infrastructure-tiny", "infrastructure-tiny-operator"

_LIST_FILES = """
import runpy, sys, encodings.idna
runpy.run_path(sys.argv[1])
print(*filter(None, (getattr(module, "__file__", None) for module in list(sys.modules.values()))), sep="\\n")
"""


def publish(folder, *versions):
    """Returns the clusterctl.yaml that names the releases."""
    repository = releases.Folder(folder)
    for version in versions:
        files = {releases.COMPONENTS: PROGRAM.with_name("components.yaml").read_text()}
        repository.publish(version, "tiny", files=files)
    return repository.config


def add_image(store, name):
    """Packs the manager with the modules and libraries that it loads, each at its path on this computer."""
    python = Path(sys.executable).resolve()
    modules = subprocess.check_output([python, "-I", "-S", "-c", _LIST_FILES, PROGRAM], text=True).splitlines()
    library = Path(sysconfig.get_path("stdlib"))
    modules = {*modules, str(library / "os.py"), *map(str, library.glob("encodings/*.py"))}
    compiled = [each for each in modules if each.endswith(".so")]
    needs = subprocess.run(["ldd", python, *compiled], capture_output=True, text=True, check=False).stdout
    paths = {str(python), *modules, *re.findall(r"(/\S+) \(0x", needs)}
    files = {str(Path(path).parent.resolve() / Path(path).name) if ".." in path else path for path in paths}
    layers = [
        store.add_layer({path.lstrip("/"): Path(path).resolve() for path in sorted(files)}),
        store.add_layer({"manager.py": PROGRAM}),
    ]
    folders = ":".join(sorted({str(Path(path).parent) for path in files if ".so" in path}))
    store.add_image(name, layers, Entrypoint=[str(python), "-S", "/manager.py"], Env=[f"LD_LIBRARY_PATH={folders}"])


def cluster(name, size=1):
    metadata, spec = {"name": name}, {"size": size}
    return {
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2",
        "kind": "TinyCluster",
        "metadata": metadata,
        "spec": spec,
    }
