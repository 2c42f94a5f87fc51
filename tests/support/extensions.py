"""Runtime extensions for tests: discovered ExtensionConfigs for views, and Python extensions in the simulator."""

from functools import partial
from itertools import groupby

import pytest

from capyard.api import hooks
from capyard.api.extension import ExtensionConfig
from capyard.extensions import Extension
from tests.support import topologies

API_VERSION = ExtensionConfig.KIND.api_version


def slow(*cases):
    """Cases of a story that only `make e2e` runs."""
    return [pytest.param(each, marks=pytest.mark.e2e) for each in cases]


def url_of(name):
    return f"https://{name}.invalid"


def manifest(name, **spec):
    body = {"apiVersion": API_VERSION, "kind": "ExtensionConfig", "metadata": {"name": name, "namespace": ""}}
    return body | {"spec": {"clientConfig": {"url": url_of(name)}, **spec}}


def config(name, *served, policy="Fail", **spec):
    """A discovered ExtensionConfig with a handler for each hook, named as the hook is, in lower case."""
    handlers = [
        {
            "name": f"{hook.name.lower()}.{name}",
            "requestHook": {"apiVersion": hooks.API_VERSION, "hook": hook.name},
            "failurePolicy": policy,
        }
        for hook in served
    ]
    discovered = {"type": "Discovered", "status": "True", "reason": "Discovered", "message": ""}
    return manifest(name, **spec) | {"status": {"conditions": [discovered], "handlers": handlers}}


def serve(world, extension):
    """Starts an extension, or replaces the one of its name."""
    world.extensions.serving[url_of(extension.name)] = extension.answer


def stop(world, name):
    del world.extensions.serving[url_of(name)]


async def install(world, extension, **spec):
    """Starts an extension in a simulated plane, and creates its ExtensionConfig."""
    serve(world, extension)
    await world.api().create(ExtensionConfig.KIND, manifest(extension.name, **spec))


def stored_config(world, name):
    found = world.server.objects(ExtensionConfig.KIND.group, ExtensionConfig.KIND.kind)
    return next(each for each in found if each["metadata"]["name"] == name)


class Witness(Extension):
    """Notes each call of a lifecycle hook, and asks to wait while that hook is in `blocking`."""

    def __init__(self, name="ext", blocking=(), optional=False):
        super().__init__(name)
        self.blocking, self.requests = set(blocking), []
        for hook in sorted(hooks.LIFECYCLE):
            self.on(hooks.HOOKS[hook], name=hook.lower(), optional=optional)(partial(self._answer, hook))

    def _answer(self, hook, request):
        self.requests.append((hook, request))
        return hooks.RetryResponse(retry_after_seconds=10, message="not yet") if hook in self.blocking else None

    @property
    def called(self):
        """The hooks in their order, without repetitions."""
        return [hook for hook, _ in groupby(hook for hook, _ in self.requests)]


def greeter(greeting, extension=None):
    """Has the handler `greet`, which gives workers one command. `greeting` gets the template's variables."""
    extension = extension or Extension("ext")

    @extension.patch
    def greet(template):
        if template.kind == "KubeadmConfigTemplate":
            template.spec["preKubeadmCommands"] = [f"echo {greeting(template.variables)}"]

    return extension


def patched_class(**external):
    """A class with no pools, whose one patch calls `greet.ext`."""
    patch = {"name": "p", "external": {"generatePatchesExtension": "greet.ext", **external}}
    return topologies.cluster_class(patches=[patch], workers={"machinePools": None})
