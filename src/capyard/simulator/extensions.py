"""Runtime extensions in memory: functions that stand in for servers."""

import asyncio
from collections.abc import Awaitable, Callable

from capyard.kube.api import Unreachable
from capyard.kube.https import Server

Answer = Callable[[str, bytes], Awaitable[bytes]]
"""Gets a request's path and body, and gives the response's body. `capyard.extensions.Extension.answer` is one."""


class Extensions:
    """The extensions that run. An address with no entry in `serving` refuses connections."""

    def __init__(self) -> None:
        self.serving: dict[str, Answer] = {}
        """By URL. A Service's is `https://<name>.<namespace>.svc:<port>`."""

    async def post(self, server: Server, path: str, body: bytes, seconds: int) -> bytes:
        if (answer := self.serving.get(server.url)) is None:
            raise Unreachable(f"cannot reach {server}: connection refused")
        try:
            async with asyncio.timeout(seconds):
                return await answer(path, body)
        except TimeoutError:
            raise Unreachable(f"cannot reach {server}: no answer in time") from None
