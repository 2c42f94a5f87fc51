"""The list of commands, and `capyard --help`, which prints it without importing any of them or the flag parser."""

from typing import NamedTuple

DESCRIPTION = "Kubernetes Cluster API in Python."


class Command(NamedTuple):
    name: str
    place: str
    """The function or group, as `module:attribute` in this package."""
    summary: str
    """At most 64 characters, so that the overview fits a terminal."""


GROUPS = {
    "Run the embedded plane": (
        Command("up", "plane:up", "Start a management plane on this computer"),
        Command("down", "plane:down", "Stop it, and keep its state"),
        Command("status", "plane:status", "Show whether its parts are ready"),
    ),
    "Add providers": (Command("init", "providers:init", "Install providers, such as a cloud's"),),
    "Write manifests": (
        Command("generate", "generate:app", "Fill in a cluster template"),
        Command("render", "render:render", "Print the objects that a ClusterClass gives a Cluster"),
        Command("convert", "convert:convert", "Print manifests of older API versions as v1beta2"),
    ),
    "Change clusters": (
        Command("plan", "plan:plan", "Show what a change would do to Machines, and why"),
        Command("apply", "apply:apply", "Create or change objects from manifests"),
        Command("upgrade", "upgrade:app", "Upgrade a cluster or a provider"),
        Command("scale", "scale:scale", "Set the number of Machines"),
        Command("rollout", "rollout:app", "Follow, pause, resume, restart or undo a rollout"),
        Command("delete", "delete:app", "Delete a cluster or a provider"),
    ),
    "Inspect clusters": (
        Command("get", "get:app", "List clusters, Machines or certificates; print a kubeconfig"),
        Command("describe", "describe:app", "Show a cluster's root cause, what to do, and its tree"),
        Command("logs", "logs:app", "Print the controllers' logs, or a Machine's"),
        Command("dashboard", "dashboard:dashboard", "Serve a live page of the fleet on this computer"),
        Command("doctor", "doctor:doctor", "Find what could cost a cluster its machines or its keys"),
        Command("kubectl", "kubectl:kubectl", "Run kubectl against the management cluster"),
    ),
    "Back up and move clusters": (
        Command("backup", "backup:backup", "Save clusters, and all that they need, in one archive"),
        Command("restore", "restore:restore", "Bring clusters back from a backup"),
        Command("move", "move:move", "Move clusters to another management cluster"),
        Command("resume", "resume:app", "Go on managing a held cluster, or take one over"),
    ),
    "Run in a Kubernetes cluster": (
        Command("install", "run:install", "Install the CRDs and webhook configurations"),
        Command("uninstall", "run:uninstall", "Remove the webhooks, and hand the CRDs back"),
        Command("run", "run:run", "Run the webhooks, controllers and providers"),
    ),
    "Other commands": (
        Command("completion", "about:completion", "Print a completion script for your shell"),
        Command("help", "about:show_help", "Show the help of a command"),
        Command("version", "about:version", "Print capyard's version"),
    ),
}
COMMANDS = [command for commands in GROUPS.values() for command in commands]


def overview() -> str:
    width = max(len(command.name) for command in COMMANDS)
    groups = [
        "\n".join([f"{title}:", *(f"  {each.name:{width}}  {each.summary}" for each in commands)])
        for title, commands in GROUPS.items()
    ]
    more = "`capyard help COMMAND` shows a command's flags."
    return "\n\n".join(["Usage: capyard COMMAND [FLAGS]", DESCRIPTION, *groups, more])
