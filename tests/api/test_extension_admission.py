import pytest

from capyard.api import admission
from tests.support.admissible import minimal

CLIENT = "spec.clientConfig"


def service(**changes):
    return {f"{CLIENT}.url": None, f"{CLIENT}.service": {"namespace": "ns", "name": "ext"} | changes}


def test_the_selector_and_the_port_get_their_defaults():
    config = admission.default(minimal("ExtensionConfig", service())).object
    assert (config["spec"]["namespaceSelector"], config["spec"]["clientConfig"]["service"]["port"]) == ({}, 443)
    assert admission.validate(config) == ([], [])


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"metadata.name": "a.b"}, "metadata.name"),
        ({f"{CLIENT}.url": None, f"{CLIENT}.caBundle": "eA=="}, CLIENT),
        ({f"{CLIENT}.service": {"namespace": "ns", "name": "ext"}}, CLIENT),
        *(
            ({f"{CLIENT}.url": url}, f"{CLIENT}.url")
            for url in ("http://a", "a", "https://", "https://a:x", "https://[")
        ),
        (service(name="1st"), f"{CLIENT}.service.name"),
        (service(namespace="A"), f"{CLIENT}.service.namespace"),
        (service(path="hooks"), f"{CLIENT}.service.path"),
        (service(port=0), f"{CLIENT}.service.port"),
        ({"spec.namespaceSelector": {"matchLabels": {"a b": "c"}}}, "spec.namespaceSelector"),
    ],
)
def test_a_bad_config_is_refused_by_its_field(changes, field):
    assert [each.field for each in admission.validate(minimal("ExtensionConfig", changes)).errors] == [field]
