"""`make demo`: start the embedded plane and create the cluster `demo`, with nothing but the `capyard` command."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = Path(__file__).parent
CAPYARD = os.path.relpath(Path(sys.executable).with_name("capyard"))
# The demo always means the embedded plane, whatever cluster the shell points at.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "KUBECONFIG"}


def capyard(*arguments: str | Path, quiet: bool = False) -> str:
    """A command that fails has said why, so the demo just ends with its status."""
    stdout = subprocess.PIPE if quiet else None
    result = subprocess.run([CAPYARD, *arguments], env=ENVIRONMENT, stdout=stdout, text=True, check=False)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def step(text: str) -> None:
    print(f"\n==> {text}", file=sys.stderr, flush=True)


def choose_provider(why_not_local: str | None) -> str:
    found = capyard("kubectl", "--", "get", "cluster/demo", "-n=default", "--ignore-not-found", "-o=json", quiet=True)
    if found:
        cluster = json.loads(found)
        kind = cluster["spec"].get("infrastructureRef", {}).get("kind")
        way_out = f"`{CAPYARD} delete cluster demo -n default --wait`"
        if "deletionTimestamp" in cluster["metadata"]:
            sys.exit(f"error: The Cluster demo is being deleted. Wait for that with {way_out}, then try again.")
        if kind not in ("SimCluster", "LocalCluster"):
            sys.exit(f"error: This plane has a Cluster named demo that is not the demo's. Remove it with {way_out}.")
        step(f"The cluster demo exists already, as a {kind}: making sure that it is whole")
        return kind.removesuffix("Cluster").lower()
    if why_not_local:
        step(f"Creating a cluster of simulated nodes (Sim), since real ones cannot run here: {why_not_local}")
        return "sim"
    step("Creating a cluster of real nodes (Local). The first run builds the node image, which takes a few minutes")
    return "local"


def show_workload(provider: str) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".kubeconfig") as file:
        file.write(capyard("get", "kubeconfig", "demo", "-n", "default", quiet=True))
        file.flush()
        kubectl = ("kubectl", "--kubeconfig", file.name, "--")
        capyard(*kubectl, "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=5m", quiet=True)
        if provider == "local":
            step("Starting a pod")
            capyard(*kubectl, "apply", "-f", EXAMPLES / "hello.yaml")
            capyard(*kubectl, "rollout", "status", "deployment/hello", "--timeout=5m")
        step("The cluster is running" if provider == "local" else "The simulated cluster is running")
        capyard(*kubectl, "get", "nodes,pods" if provider == "local" else "nodes")


def instructions(home: str) -> str:
    command = shlex.quote(CAPYARD)
    setup = [f"export CAPYARD_HOME={shlex.quote(home)}"] if os.environ.get("CAPYARD_HOME") else []
    setup += ["unset KUBECONFIG"] if os.environ.get("KUBECONFIG") else []
    use = [
        *setup,
        f"{command} describe cluster demo",
        f"{command} get kubeconfig demo > demo.kubeconfig",
        f"{command} kubectl -- --kubeconfig demo.kubeconfig get nodes,pods",
        f"{command} kubectl -- scale machinedeployments --all --replicas 3",
    ]
    remove = [f"{command} delete cluster demo --wait", f"{command} down --purge"]
    return "\n  ".join(["\nTo use it:", *use]) + "\n" + "\n  ".join(["\nTo remove it, and then the plane:", *remove])


def main() -> None:
    step("Starting the management plane")
    capyard("up", quiet=True)
    status = json.loads(capyard("status", "-o", "json", quiet=True))
    provider = choose_provider(status["unusable"].get("local"))
    capyard("apply", "-f", EXAMPLES / f"{provider}.yaml", "-n", "default", "--wait")
    show_workload(provider)
    print(instructions(status["home"]))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(f"\nInterrupted. What was started goes on: `{CAPYARD} down --purge --force` removes it all.")
