"""From a components file and clusterctl's configuration to the objects that are applied."""

import base64
import json
import random

import pytest

from capyard.api.inventory import ProviderName, ProviderType, ProviderVersion, init_command
from capyard.commands.providers import changing
from capyard.errors import BadInput
from capyard.install.providers import certificates, components, known, managers, rights, sources
from capyard.install.providers.config import Config
from capyard.kube import yaml
from capyard.manifests.templates.substitution import Template
from tests.support import releases

ACME = ProviderName(ProviderType.INFRASTRUCTURE, "acme")


@pytest.fixture
def config_of(tmp_path):
    def config_of(text):
        (file := tmp_path / "clusterctl.yaml").write_text(text)
        return Config.read(file)

    return config_of


def objects(text=None):
    return components.parse(Template.parse(text or releases.components(), "c.yaml"), {"ACME_TOKEN": "t"})


def test_a_target_namespace_replaces_every_mention_of_the_providers_own():
    moved = components.placed(objects(), "other")
    assert moved == objects(releases.components().replace("acme-system", "other"))


def test_what_a_provider_puts_into_another_namespace_stays_there():
    subject = {"kind": "ServiceAccount", "name": "m", "namespace": "acme-system"}
    binding = {"apiVersion": "v1", "kind": "RoleBinding", "metadata": {"name": "b", "namespace": "kube-system"}}
    moved = components.placed([*objects(), binding | {"subjects": [subject]}], "other")[-1]
    assert moved == binding | {"subjects": [subject | {"namespace": "other"}]}


def test_an_empty_variable_gives_an_empty_secret_value():
    text = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata:\n  key: ${EMPTY}\n"
    assert objects(text)[0]["data"] == {"key": ""}


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("registry.invalid:5000/acme/manager:v1", "mirror.invalid/acme/renamed:v2"),
        ("registry.invalid/proxy:v1", "mirror.invalid/acme/proxy:v1"),
        ("proxy@sha256:00", "mirror.invalid/acme/proxy@sha256:00"),
    ],
)
def test_the_most_specific_image_override_wins(config_of, image, expected):
    images = {
        "all": {"repository": "mirror.invalid/all"},
        "infrastructure-acme": {"repository": "mirror.invalid/acme/"},
        "infrastructure-acme/manager": {"name": "renamed", "tag": "v2"},
        "infrastructure-other": {"tag": "v3"},
    }
    assert config_of(yaml.dump({"images": images})).image(ACME, image) == expected


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("providers:\n- {name: a, url: /a/b/c}", r"clusterctl.yaml:2: providers\[0\]: .*`type`"),
        ("providers:\n- {name: a, url: /a/b/c, type: Cloud}", "the types are CoreProvider"),
        ("providers:\n- {name: A_, url: /a/b/c, type: AddonProvider}", r"providers\[0\].name"),
        ("providers: {name: a}", "providers: Expected `array`"),
        ("images:\n  all: {tag: 1.30}", r"clusterctl.yaml:2: images.all: .*`tag`"),
    ],
)
def test_a_faulty_configuration_is_refused_with_its_line(config_of, text, error):
    with pytest.raises(BadInput, match=error):
        config_of(text)


def test_the_configuration_redirects_a_known_provider(config_of, monkeypatch):
    monkeypatch.setenv("MIRROR", "/mirror")
    config = config_of("providers:\n- {Name: aws, URL: '${MIRROR}/aws/latest/c.yaml', type: InfrastructureProvider}")
    assert config.url_of(ACME._replace(name="aws")) == "/mirror/aws/latest/c.yaml"
    assert "syself/cluster-api-provider-hetzner" in config.url_of(ACME._replace(name="hetzner"))
    with pytest.raises(BadInput, match="Did you mean `--addon helm`"):
        config.url_of(ACME._replace(name="helm"))


def test_the_command_that_restore_names_asks_for_just_those_providers():
    draw = random.Random(1)
    for _ in range(50):
        chosen = draw.sample(sorted(known.URLS), 3)
        words = init_command(ProviderVersion(type=p.type, name=p.name, version="v1.2.3") for p in chosen).split()[2:]
        pairs = list(zip(words[::2], words[1::2], strict=True))
        flags = {type_: [value for flag, value in pairs if flag == f"--{type_.word}"] for type_ in ProviderType}
        assert {(r.provider, r.version) for r in changing.requests(flags, (), "")} == {(p, "v1.2.3") for p in chosen}
        assert [ProviderName.of_label(str(provider)) for provider in chosen] == chosen


def test_an_error_shows_no_value_of_a_variable():
    profile = base64.b64encode(b"[default]\naws_secret_access_key = wJalrXUtnFEMI\n").decode()
    text = f"bad value {profile}, key wJalrXUtnFEMI, token hunter22, and true"
    assert (
        sources.hidden(text, [profile, "hunter22", "true"])
        == "bad value [hidden], key [hidden], token [hidden], and true"
    )


def test_damaged_components_are_refused_or_passed_on_and_never_crash(config_of):
    config, draw, refused = config_of(""), random.Random(2), 0

    def places(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key]) if isinstance(value[key], dict | list) else ()

    text = json.dumps(objects())
    for _ in range(150):
        holder, key = draw.choice(list(places(damaged := json.loads(text))))
        holder[key] = draw.choice([None, 7, "", "\u00e9", [], [7], {}, {"a": []}])
        template = Template.parse(yaml.dump_all(damaged), "c.yaml")
        try:
            package = sources.package(sources.Fetched(sources.Request(ACME), "v1.0.0", template), {}, config)
        except BadInput as error:
            refused += "c.yaml" in str(error)
            continue
        labelled = [components.labelled(obj, ACME) for obj in package.objects]
        rights.manifests(ACME, managers.with_environment(labelled, ACME, "n", {"A": b""}), issues_certificates=True)
        certificates.wanted_by(labelled)
    assert refused > 25
