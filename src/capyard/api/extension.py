"""ExtensionConfig, which registers a runtime extension."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec

from capyard.api import keys
from capyard.api.common import DNS_SUBDOMAIN, Conditions, DeprecatedConditions, LabelSelector
from capyard.api.schema import NonEmpty, Schema, Text256, Text512
from capyard.kube.objects import Key, Kind, Model, Resource
from capyard.kube.selectors import selector_of

DISCOVERED = "Discovered"
DEFAULT_PORT = 443
FAIL, IGNORE = "Fail", "Ignore"

_Label = Annotated[str, Schema(length=(1, 63))]


class ServiceReference(Model):
    """The Service in front of the extension. Its certificate must be for `<name>.<namespace>.svc`."""

    namespace: Annotated[_Label, Schema("The Service's namespace.")]
    name: Annotated[_Label, Schema("The Service's name.")]
    path: Annotated[Text512, Schema("A path that goes before each hook's.")] = ""
    port: Annotated[int | None, Schema("The Service's port. Default: 443.")] = None


class ClientConfig(NonEmpty):
    """How to reach the extension. Set either url or service."""

    url: Annotated[Text512, Schema("An https URL. Its path goes before each hook's.")] = ""
    service: ServiceReference | None = None
    ca_bundle: Annotated[
        bytes, Schema("The authorities to trust, as PEM in base64. Default: the system's.", length=(1, 51200))
    ] = b""


class ExtensionConfigSpec(Model):
    """Where the extension is, and for which clusters it is called."""

    client_config: ClientConfig
    namespace_selector: Annotated[
        LabelSelector | None, Schema("Tests the labels of a cluster's Namespace. Default: any Namespace.")
    ] = None
    settings: Annotated[dict[str, str], Schema("Sent with every call. A class's patch can override them.")] = (
        msgspec.field(default_factory=dict)
    )


class RequestHook(Model):
    """The hook that the handler answers."""

    api_version: Annotated[Text512, Schema("The hook's group and version.")]
    hook: Annotated[Text256, Schema("The hook's name, such as BeforeClusterCreate.")]


class ExtensionHandler(Model):
    """One function of the extension."""

    name: Annotated[Text512, Schema("The handler's own name, a dot, and the ExtensionConfig's name.")]
    request_hook: RequestHook
    timeout_seconds: Annotated[int | None, Schema("How long a call may take. Default: 10.", minimum=1)] = None
    failure_policy: Annotated[
        str, Schema("With Ignore, a lifecycle hook passes if the extension cannot be reached.", enum=(IGNORE, FAIL))
    ] = ""


class ExtensionConfigStatus(NonEmpty):
    """What discovery has found."""

    conditions: Conditions = ()
    handlers: Annotated[
        tuple[ExtensionHandler, ...],
        Schema("The handlers that the extension last reported.", length=(None, 512), merge=("name",)),
    ] = ()
    deprecated: DeprecatedConditions = DeprecatedConditions()


class ExtensionConfig(Resource):
    """Registers a runtime extension: a server that patches clusters, or is called at stages of their lives."""

    KIND = Kind("runtime.cluster.x-k8s.io", "v1beta2", "ExtensionConfig", "extensionconfigs", namespaced=False)

    spec: ExtensionConfigSpec
    status: ExtensionConfigStatus = ExtensionConfigStatus()

    @property
    def ca_secret(self) -> Key | None:
        return ca_secret_of(self)

    def selects(self, namespace_labels: Mapping[str, str]) -> bool:
        selector = self.spec.namespace_selector
        return selector is None or selector_of(selector).matches(namespace_labels)


def ca_secret_of(config: Resource) -> Key | None:
    """The Secret whose `ca.crt` is to be the CA bundle. None unless the annotation names one properly."""
    namespace, _, name = config.annotations.get(keys.INJECT_CA, "").partition("/")
    return Key(namespace, name) if keys.is_dns_label(namespace) and re.fullmatch(DNS_SUBDOMAIN, name) else None
