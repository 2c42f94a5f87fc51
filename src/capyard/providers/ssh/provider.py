"""The SSH provider. It stores nothing itself: each server records which host it is, and the provider asks it."""

import textwrap
from datetime import datetime
from importlib.util import find_spec

from capyard.providers import failures
from capyard.providers.api import (
    Host,
    HostRequest,
    HostState,
    Inspection,
    Logs,
    ProviderError,
    Server,
    ServerError,
    ServerProvider,
)
from capyard.providers.ssh import agent
from capyard.providers.ssh.specs import HostSpec, ServerSpec
from capyard.providers.ssh.translation import BadBootstrapData, Translator

_CLEAN_SECONDS = 300
_CLAIM_FORMAT = "1"
_LONGEST_LABEL = 63
_LOG_WIDTH = 250
"""The agent cuts longer lines of its log short."""
_SYSTEM_FIELDS = ("distro", "distro_version", "distro_release", "kernel_release", "machine")


class SSH(ServerProvider[ServerSpec, HostSpec]):
    """Makes hosts out of the Linux servers that SSHHosts describe."""

    prefix = "SSH"
    server_spec = ServerSpec
    host_spec = HostSpec

    def __init__(self) -> None:
        self._translator = Translator()

    @classmethod
    def unusable(cls) -> str | None:
        if find_spec("asyncssh") and find_spec("jinja2"):
            return None
        return "It needs the extra `ssh`. In capyard's checkout, run `pip install '.[ssh]'`."

    def installs(self, spec: HostSpec) -> bool:
        return bool(spec.install_script)

    async def inspect(self, server: Server[ServerSpec]) -> Inspection:
        return inspection(await agent.call(server, "inspect"))

    async def start(self, server: Server[ServerSpec], request: HostRequest[HostSpec]) -> None:
        metadata = _metadata(request, await agent.call(server, "inspect"))
        try:
            script = await self._translator.script(request.bootstrap_data, metadata, request.provider_id)
        except BadBootstrapData as error:
            # The server stores the failure, so the data is not read again, even after a restart of capyard.
            message = textwrap.fill(str(error), _LOG_WIDTH, break_on_hyphens=False) + "\n"
            await agent.call(server, "fail", request.provider_id, message.encode())
            return
        install, clean = request.spec.install_script.encode(), request.spec.clean_script.encode()
        scripts = agent.source().encode(), script, install, clean
        await agent.call(server, "start", request.provider_id, request.version, *scripts)

    async def clean(self, server: Server[ServerSpec], provider_id: str) -> None:
        reply = await agent.call(server, "clean", provider_id, agent.source().encode(), seconds=_CLEAN_SECONDS)
        if reply.fields.get("id") == provider_id:
            raise ProviderError(reply.log or "the cleaning did not end")

    async def logs(self, server: Server[ServerSpec], provider_id: str, since: datetime | None) -> Logs:
        reply = await agent.call(server, "logs", provider_id, str(int(since.timestamp()) if since else 0))
        if reply.fields.get("id") != provider_id:
            raise ProviderError(f"The server at {server.spec.address} is not this host.")
        return Logs(reply.log, reply.kubelet)


def inspection(reply: agent.Reply) -> Inspection:
    """Read the reply to the agent's `inspect`."""
    fields = reply.fields
    if fields.get("format", _CLAIM_FORMAT) != _CLAIM_FORMAT:
        raise ServerError("NewerFormat", f"A newer capyard claimed the server, in format {fields['format']}. Upgrade")
    return Inspection(
        provider_id=fields.get("id", ""),
        host=_host(reply),
        version=fields.get("version", ""),
        lacks=fields.get("lacks", ""),
        unusable=fields.get("unusable", ""),
    )


def _host(reply: agent.Reply) -> Host | None:
    """None if the server is free, or if its preparation was interrupted and can be started again."""
    addresses = tuple(reply.fields[name] for name in ("address", "address6") if reply.fields.get(name))
    is_busy = "busy" in reply.fields
    match reply.fields.get("phase"):
        case "preparing" if is_busy:
            return Host(HostState.PREPARING, "Installing and checking kubeadm, the kubelet and the runtime", addresses)
        case "bootstrapping" if is_busy:
            return Host(HostState.BOOTSTRAPPING, "The server is running the bootstrap data", addresses)
        case "bootstrapping":
            return Host(HostState.FAILED, "It was cut short, as by a reboot, and is never run twice", addresses)
        case "running":
            return Host(HostState.RUNNING, "", addresses)
        case "failed":
            return Host(HostState.FAILED, failures.with_kubelets_error(reply.log, reply.kubelet), addresses)
        case "cleaning":
            return Host(HostState.STOPPED, "The server is being wiped", addresses)
    return None


def _metadata(request: HostRequest[HostSpec], reply: agent.Reply) -> dict[str, str]:
    """The variables of the bootstrap data's Jinja, under cloud-init's names."""
    return {
        **dict.fromkeys(("hostname", "local_hostname", "instance_id"), _node_name(request.name)),
        "local_ipv4": reply.fields.get("address", ""),
        "local_ipv6": reply.fields.get("address6", ""),
        "provider_id": request.provider_id,
        **{name: reply.fields.get(name, "") for name in _SYSTEM_FIELDS},
    }


def _node_name(name: str) -> str:
    """Shorten a Machine's name to fit a label. The end is kept, since Machines of one parent differ only there."""
    return name[-_LONGEST_LABEL:].lstrip(".-")
