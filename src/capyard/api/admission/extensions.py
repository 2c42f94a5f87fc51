"""The rules for an ExtensionConfig."""

import re
from urllib.parse import urlsplit

from capyard.api import keys
from capyard.api.admission import checks
from capyard.api.admission.checks import FieldWarning, Findings
from capyard.api.extension import ExtensionConfig, ServiceReference
from capyard.kube.admission import FieldError, forbidden, invalid

_CLIENT = "spec.clientConfig"
_LABEL_RULE = "at most 63 lowercase letters, digits or '-', with a letter or digit at each end"


def extension_config(config: ExtensionConfig, old: ExtensionConfig | None) -> Findings:
    client = config.spec.client_config
    if not keys.is_dns_label(config.name):
        yield invalid("metadata.name", config.name, f"ExtensionConfig name should be {_LABEL_RULE}")
    if not client.url and not client.service:
        yield FieldError(_CLIENT, "FieldValueRequired", "Required value: either url or service must be defined")
    if client.url and client.service:
        yield forbidden(_CLIENT, "only one of url or service can be defined")
    if client.url:
        yield from _url(client.url)
    if client.service:
        yield from _service(client.service)
    yield from checks.selector("spec.namespaceSelector", config.spec.namespace_selector)
    if keys.INJECT_CA in config.annotations and not config.ca_secret:
        yield FieldWarning(f"metadata.annotations[{keys.INJECT_CA}]", "must be in the form <namespace>/<name>")


def _url(text: str) -> Findings:
    path = f"{_CLIENT}.url"
    try:
        url = urlsplit(text)
        is_valid = bool(url.hostname) and url.port != 0 and not re.search(r"\s", text)
    except ValueError:
        is_valid = False
    if not is_valid:
        yield invalid(path, text, "must be a valid URL, e.g. https://example.com")
    elif url.scheme != "https":
        yield invalid(path, text, "'https' is the only allowed URL scheme, e.g. https://example.com")


def _service(service: ServiceReference) -> Findings:
    path = f"{_CLIENT}.service"
    if not keys.is_dns_label(service.name) or service.name[0].isdigit():
        yield invalid(f"{path}.name", service.name, f"must be {_LABEL_RULE}, and begin with a letter")
    if not keys.is_dns_label(service.namespace):
        yield invalid(f"{path}.namespace", service.namespace, f"must be {_LABEL_RULE}")
    if service.path and not service.path.startswith("/"):
        yield invalid(f"{path}.path", service.path, 'must start with "/" to be a valid URL path')
    if service.port is not None and not 0 < service.port < 2**16:
        yield invalid(f"{path}.port", service.port, "must be between 1 and 65535, inclusive")
