"""Runtime extensions for tests: discovered ExtensionConfigs for views, and Python extensions in the simulator."""

from capyard.api import hooks
from capyard.api.extension import ExtensionConfig

API_VERSION = ExtensionConfig.KIND.api_version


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
