"""`make demo-disaster`: drill a backup, lose the management plane, and bring it back without touching a machine.

The demo has a plane and hosts of its own in a temporary folder, so it destroys nothing of yours.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from demo import CAPYARD, ENVIRONMENT, EXAMPLES, capyard, choose_provider, show_workload, step


class Drill:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.hosts, self.backup, self.kubeconfig = folder / "hosts", folder / "demo.tar.gz", folder / "demo.kubeconfig"
        ENVIRONMENT.update(CAPYARD_HOME=str(folder / "first-plane"), CAPYARD_HOSTS=str(self.hosts))

    def run(self) -> None:
        provider = self.create()
        before = self.witnesses(provider)

        step("Backing it up")
        capyard("backup", self.backup, "--cluster", "demo")

        step("A drill: checking the backup on a second plane, and purging that plane")
        self.rehearse()
        if self.witnesses(provider) != before:
            sys.exit("error: The drill changed what was running.")

        step("Disaster: killing the management plane, and deleting all of its state")
        self.destroy_plane()
        if provider == "local":
            step("The cluster does not notice")
            self.ask_cluster("get", "nodes,pods", quiet=False)

        step("Starting a new, empty plane, and restoring into it. --take-over says that the old one is gone")
        capyard("up", quiet=True)
        capyard("restore", self.backup, "--take-over", "--yes", "--timeout", "5m")

        step("Scaling up by one worker")
        self.scale_up()
        after = self.witnesses(provider)
        if not before < after or len(after) != len(before) + 1:
            sys.exit(f"error: The restore changed what was running.\nGone: {before - after}\nNew: {after - before}")
        step("What ran before the disaster is untouched, and one node has joined it")
        for witness in sorted(after):
            print(f"{'same' if witness in before else 'new':<6}{witness}")

        step("Deleting the cluster")
        capyard("delete", "cluster", "demo", "--yes", "--wait")
        objects = capyard("kubectl", "--", "get", "cluster-api,secrets", "-o=name", quiet=True).split()
        if left := [*objects, *map(str, self.sites())]:
            sys.exit(f"error: The deletion left {', '.join(left)}.")

    def create(self) -> str:
        step(f"Starting a management plane in {self.folder}")
        capyard("up", quiet=True)
        provider = choose_provider(status()["unusable"].get("local"))
        capyard("apply", "-f", EXAMPLES / f"{provider}.yaml", "--wait")
        show_workload(provider)
        self.kubeconfig.write_text(capyard("get", "kubeconfig", "demo", quiet=True))
        return provider

    def rehearse(self) -> None:
        production = ENVIRONMENT["CAPYARD_HOME"]
        ENVIRONMENT["CAPYARD_HOME"] = str(self.folder / "drill-plane")
        try:
            capyard("up", quiet=True)
            capyard("restore", self.backup, "--drill", "--yes", "--timeout", "5m")
        finally:
            capyard("down", "--purge", "--force")
            ENVIRONMENT["CAPYARD_HOME"] = production

    def destroy_plane(self) -> None:
        plane = status()
        os.kill(plane["pid"], signal.SIGKILL)  # Its parts die with it.
        capyard("down", quiet=True)
        shutil.rmtree(plane["home"])
        ENVIRONMENT["CAPYARD_HOME"] = str(self.folder / "second-plane")

    def scale_up(self) -> None:
        capyard("kubectl", "--", "scale", "machinedeployment/demo-workers", "--replicas=3")
        for counter in ("availableReplicas", "upToDateReplicas"):
            reached = f"--for=jsonpath={{.status.{counter}}}=3"
            capyard("kubectl", "--", "wait", "machinedeployment/demo-workers", reached, "--timeout=15m", quiet=True)
        capyard("describe", "cluster", "demo")

    def witnesses(self, provider: str) -> set[str]:
        """What would differ if a machine had been replaced, or the pod on one had been interrupted."""
        nodes = json.loads(self.ask_cluster("get", "nodes", "-o=json"))["items"]
        found = {f"Node {node['metadata']['name']}, made {node['metadata']['creationTimestamp']}" for node in nodes}
        if provider == "local":
            (pod,) = json.loads(self.ask_cluster("get", "pods", "-l=app=hello", "-o=json"))["items"]
            since = pod["status"]["containerStatuses"][0]["state"].get("running", {}).get("startedAt")
            found.add(f"Pod {pod['metadata']['name']}, running since {since}")
        return found

    def ask_cluster(self, *arguments: str, quiet: bool = True) -> str:
        """With the kubeconfig from before the disaster, which works only while the cluster keeps its CA."""
        return capyard("kubectl", "--kubeconfig", self.kubeconfig, "--", *arguments, quiet=quiet)

    def sites(self) -> list[Path]:
        """Sim and Local keep a folder for each cluster that has hosts."""
        return [path for path in self.hosts.glob("*/*") if path.is_dir()]

    def clean_up(self) -> None:
        """A plane destroys only its own hosts, so after an early end the new one must first take them over."""
        restore = ["restore", str(self.backup), "--take-over", "--yes"]
        commands = [["up"], restore] if self.sites() and self.backup.exists() else []
        for command in (*commands, ["down", "--purge", "--force"]):
            subprocess.run([CAPYARD, *command], env=ENVIRONMENT, capture_output=True, check=False)
        if self.sites():
            sys.exit(f"error: The demo's hosts remain in {self.hosts}. To remove them, restore {self.backup}.")
        shutil.rmtree(self.folder)


def status() -> dict:
    return json.loads(capyard("status", "-o", "json", quiet=True))


def main() -> None:
    drill = Drill(Path(tempfile.mkdtemp(prefix="capyard-disaster-")))
    try:
        drill.run()
    finally:
        step("Removing the plane")
        drill.clean_up()
    print("\nThe original hosts were never touched, and nothing is left.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
