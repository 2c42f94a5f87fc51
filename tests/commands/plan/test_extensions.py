"""What a plan passes on to a real extension."""

import asyncio

import pytest

from capyard.api import hooks
from capyard.commands.plan.extensions import Extensions, Live
from capyard.commands.plan.initial_state import Edit, InitialState, ref_of
from capyard.kube.api import Unreachable
from capyard.kube.https import Server
from capyard.kube.objects import Key
from tests.support import extensions as e
from tests.support.views import NOW

SERVER = Server(e.url_of("ext"))


def simulated(asked, old_spec=None):
    config = e.config("ext", *(each for each in hooks.HOOKS.values() if each is not hooks.DISCOVERY))
    edits = {ref_of(config): Edit(None, config | {"spec": old_spec}, config, True)} if old_spec else {}

    def ask(server, path, body, seconds):
        asked.append(path.split("/")[-1])
        return b"{}"

    return Extensions(
        InitialState(Key("ns", "c"), {ref_of(config): config}, {}, edits, NOW, NOW, (), False, extensions=ask)
    )


async def test_no_hook_with_effects_reaches_the_extension():
    asked = []
    extensions = simulated(asked)
    for hook in (each for each in hooks.HOOKS.values() if each is not hooks.DISCOVERY):
        await extensions.post(SERVER, hook.path(hook.name.lower()), b"{}", 1)
    patching = ["generatepatches", "validatetopology", "discovervariables", "generateupgradeplan"]
    assert asked == [*patching, "canupdatemachine", "canupdatemachineset"]


async def test_an_address_that_only_the_input_names_is_not_called():
    asked = []
    extensions = simulated(asked, old_spec={"clientConfig": {"url": e.url_of("applied")}})
    with pytest.raises(Unreachable):
        await extensions.post(SERVER, hooks.GENERATE_PATCHES.path("generatepatches"), b"{}", 1)
    (notice,) = extensions.notices()
    assert (asked, "no address that has not been applied" in notice.message) == ([], True)


async def test_a_dead_extension_is_tried_once_for_all_clusters():
    tries = []

    class Dead:
        async def post(self, server, path, body, seconds):
            tries.append(body)
            raise Unreachable("no answer in time")

    live = Live(Dead())
    for body in (b"one", b"another"):
        with pytest.raises(Unreachable, match="no answer in time"):
            await asyncio.to_thread(live.post, SERVER, "/", body, 1)
    assert tries == [b"one"]
