"""Reads a Node's logs through its cluster's API, which passes the requests on to the kubelet's `/logs/`."""

from datetime import datetime
from urllib.parse import quote, urlencode

from capyard.kube import kubeconfig
from capyard.kube.api import ApiError, NotFound
from capyard.kube.client import Client
from capyard.kube.objects import Key
from capyard.providers.api import Logs
from capyard.query.access import kubeconfig_of

_BOOTSTRAP_FILE = "cloud-init-output.log"
_MOST_LINES = 5000
_NO_QUERIES = (
    "The kubelet does not serve its own log. It does with the feature gate NodeLogQuery, and with "
    "enableSystemLogHandler and enableSystemLogQuery in its configuration."
)


async def read(client: Client, cluster: Key, node: str, since: datetime | None) -> tuple[Logs, list[str]]:
    """The logs that the kubelet serves, and a sentence for each that it does not."""
    async with Client(kubeconfig.from_bytes(await kubeconfig_of(client, cluster))) as workload:
        return await of_node(workload, node, since)


async def of_node(workload: Client, node: str, since: datetime | None) -> tuple[Logs, list[str]]:
    async def ask(path: str) -> str | None:
        try:
            answer = await workload.request("GET", f"/api/v1/nodes/{quote(node, safe='')}/proxy/logs/{path}")
        except ApiError as error:
            if isinstance(error, NotFound) or error.code in (400, 405, 406):
                return None
            raise
        text = answer.decode(errors="replace")
        # A kubelet that takes no queries ignores them, and lists the folder.
        return None if text.lstrip().lower().startswith(("<pre>", "<!doctype html>")) else text

    query = {"query": "kubelet", "tailLines": _MOST_LINES} | (
        {"sinceTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"} if since else {}
    )
    bootstrap, kubelet = await ask(_BOOTSTRAP_FILE), await ask(f"?{urlencode(query)}")
    lacking = [f"The kubelet does not serve /var/log/{_BOOTSTRAP_FILE}."] * (bootstrap is None)
    return Logs(bootstrap or "", kubelet or ""), lacking + [_NO_QUERIES] * (kubelet is None)
