"""Discovery, with the real controller in the in-memory world."""

import asyncio
import base64
import json

import pytest

from capyard.api import hooks, keys
from capyard.api.extension import ExtensionConfig
from capyard.extensions import Extension
from capyard.kube.core import Secret
from capyard.kube.objects import Key
from tests.support import extensions
from tests.support.operator import operating, tell


def stored(op, name="ext"):
    return extensions.stored_config(op.world, name)


def discovered(op, name="ext"):
    found = next(each for each in stored(op, name)["status"]["conditions"] if each["type"] == "Discovered")
    return found["status"], found["reason"], found["message"]


def handlers(op):
    return stored(op)["status"].get("handlers", [])


def with_handlers(*names):
    extension = Extension("ext")
    for name in names:
        extension.on(hooks.BEFORE_CLUSTER_CREATE, name=name, timeout=5)(lambda request: None)
    return extension


def test_handlers_are_listed_kept_through_an_outage_and_follow_an_upgrade():
    async def story():
        async with operating() as op:
            await extensions.install(op.world, with_handlers("b", "a"))
            await asyncio.sleep(2)
            hook = {"apiVersion": hooks.API_VERSION, "hook": "BeforeClusterCreate"}
            listed = [
                {"name": f"{name}.ext", "requestHook": hook, "timeoutSeconds": 5, "failurePolicy": "Fail"}
                for name in "ab"
            ]
            assert (discovered(op), handlers(op)) == (("True", "Discovered", ""), listed)
            assert stored(op)["spec"]["namespaceSelector"] == {}

            at_rest = stored(op)
            await asyncio.sleep(3600)
            assert stored(op) == at_rest

            extensions.stop(op.world, "ext")
            await asyncio.sleep(40)
            refused = 'failed to discover extension "ext": cannot reach https://ext.invalid: connection refused'
            assert (discovered(op), handlers(op)) == (
                ("False", "NotDiscovered", f"Error in discovery: {refused}"),
                listed,
            )
            while_down = stored(op)
            await asyncio.sleep(600)
            assert stored(op) == while_down

            extensions.serve(op.world, with_handlers("c"))
            await asyncio.sleep(10)
            assert (discovered(op)[0], [each["name"] for each in handlers(op)]) == ("True", ["c.ext"])

    tell(story)


def _listing(**changes):
    handler = {"name": "a", "requestHook": {"apiVersion": hooks.API_VERSION, "hook": "GeneratePatches"}} | changes
    return {"status": "Success", "handlers": [handler]}


BAD_ANSWERS = [
    (_listing(name="A.b"), "handler name A.b is not valid"),
    (_listing(timeoutSeconds=31), "timeoutSeconds 31 must be between 0 and 30"),
    (_listing(failurePolicy="Retry"), 'failurePolicy Retry must equal "Ignore" or "Fail"'),
    (_listing(requestHook={"apiVersion": hooks.API_VERSION, "hook": "Nap"}), "/Nap is not in the Runtime SDK catalog"),
    (_listing() | {"handlers": _listing()["handlers"] * 2}, "duplicate name for handler a"),
    (_listing(name=7), "cannot decode its response: Expected `str`, got `int` - at `$.handlers[0].name`"),
    ({"status": "Failure", "message": "not now"}, "got failure response with message: not now"),
    ({}, 'got unknown response status ""'),
    ([], "its response is not a JSON object"),
]


def test_a_bad_answer_is_named_and_gives_no_handlers():
    async def story():
        async with operating() as op:
            await extensions.install(op.world, Extension("ext"))
            for answer, complaint in BAD_ANSWERS:

                async def respond(path, body, answer=answer):
                    return json.dumps(answer).encode()

                op.world.extensions.serving[extensions.url_of("ext")] = respond
                await asyncio.sleep(40)
                assert complaint in discovered(op)[2]
                assert not handlers(op)

    tell(story)


@pytest.mark.parametrize("annotation", ["default/ca", "ca"])
def test_the_ca_bundle_follows_its_secret_and_outlasts_it(annotation):
    def encoded(text):
        return base64.b64encode(text).decode()

    async def story():
        async with operating() as op:
            api, key = op.world.api(), Key("default", "ca")
            extensions.serve(op.world, Extension("ext"))
            config = extensions.manifest("ext")
            config["metadata"]["annotations"] = {keys.INJECT_CA: annotation}
            await api.create(ExtensionConfig.KIND, config)
            await asyncio.sleep(2)
            if annotation == "ca":
                assert "must be in the form <namespace>/<name>" in discovered(op)[2]
                return
            assert "the Secret default/ca, which is to hold the extension's CA, does not exist" in discovered(op)[2]
            await api.create(Secret.KIND, {"apiVersion": "v1", "kind": "Secret", "metadata": key._asdict()})
            await asyncio.sleep(2)
            assert 'does not contain a "ca.crt" entry' in discovered(op)[2]
            for ca in (b"first", b"renewed"):
                await api.patch(Secret.KIND, key, {"data": {"ca.crt": encoded(ca)}})
                await asyncio.sleep(2)
                assert (stored(op)["spec"]["clientConfig"]["caBundle"], discovered(op)[0]) == (encoded(ca), "True")
            await api.delete(Secret.KIND, key)
            await asyncio.sleep(60)
            assert (stored(op)["spec"]["clientConfig"]["caBundle"], discovered(op)[0]) == (encoded(b"renewed"), "True")

    tell(story)
