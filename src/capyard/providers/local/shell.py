"""A shell or a command in a machine: `python -m capyard.providers.local.shell MACHINE [COMMAND...]`."""

import os
import sys
from pathlib import Path

from capyard.providers.local import processes, state
from capyard.providers.local.image.layout import Image


def main(wanted: str = "", *command: str) -> None:
    if os.geteuid():
        sys.exit("Only root can enter a machine.")
    running = {
        folder: (machine.provider_id, process.pid)
        for site in state.sites()
        for folder, machine in site.machines().items()
        if (process := machine.running)
    }
    matches = [folder for folder, (provider_id, _) in running.items() if wanted in (folder.name, provider_id)]
    if len(matches) != 1:
        choices = "".join(f"\n  {running[folder][0]}" for folder in matches or running) or " none."
        sys.exit(f"Name one running machine, by its name or its provider ID. {state.root()} has:{choices}")
    nsenter = Image(Path(matches[0].site.get().images[0])).command("nsenter")
    environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "TERM": os.environ.get("TERM", "dumb")}
    os.execve(
        nsenter[0], [*nsenter, "--all", f"--target={running[matches[0]][1]}", *(command or ["bash"])], environment
    )


if __name__ == "__main__":
    with processes.explained():
        main(*sys.argv[1:])
