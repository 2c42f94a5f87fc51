import asyncio
import socket
from contextlib import suppress

import pytest
import uvloop

from capyard.kube import loop, pki

FAST = "ECDSA-P256"


async def give_up_at_each_turn():
    """The server answers while the loop stands still, so the turns of a handshake are the same each time."""
    ca = pki.new_ca("kubernetes", algorithm=FAST)
    server = pki.server_context(pki.issue(ca, "api", usages=["server"], sans=["api.test"], algorithm=FAST))
    for turns in range(12):
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        with ours, server.wrap_socket(theirs, server_side=True, do_handshake_on_connect=False) as peer:
            connecting = asyncio.create_task(
                asyncio.open_connection(sock=ours, ssl=pki.client_context(ca.cert), server_hostname="api.test")
            )
            for _ in range(turns):
                await asyncio.sleep(0)
                with suppress(OSError):
                    peer.do_handshake()
            connecting.cancel()
            with suppress(asyncio.CancelledError):
                _, writer = await connecting
                writer.transport.abort()
            await asyncio.sleep(0)


@pytest.mark.parametrize(("run", "is_noisy"), [(uvloop.run, True), (loop.run, False)])
def test_a_connection_that_is_given_up_as_its_handshake_ends_logs_no_traceback(run, is_noisy, caplog):
    run(give_up_at_each_turn())
    assert ("Traceback" in caplog.text) == is_noisy


def test_any_other_error_is_still_logged(caplog):
    async def fail_in_a_callback():
        asyncio.get_running_loop().call_soon(int, "one")
        await asyncio.sleep(0)

    loop.run(fail_in_a_callback())
    assert "ValueError" in caplog.text
