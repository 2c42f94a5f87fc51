"""Finding a release, on a server on loopback that answers as GitHub and GitLab do."""

import asyncio

import pytest
from aiohttp import web

from capyard.api.inventory import ProviderName, ProviderType
from capyard.errors import BadInput, Failure
from capyard.install.providers import downloads, sources
from capyard.install.providers.config import Config
from capyard.kube import yaml
from tests.support import loopback
from tests.support.releases import COMPONENTS, Server, metadata

ACME = ProviderName(ProviderType.INFRASTRUCTURE, "acme")
GITHUB = f"/o/r/releases/latest/{COMPONENTS}"
GITLAB = f"/api/v4/projects/g%2Fp/packages/generic/acme/latest/{COMPONENTS}"
SERIES = metadata(v0_9="v1alpha4", v1_0="v1beta1", v1_1="v1beta2", v1_10="v1beta2", v2_0="v1beta3")


def releases(*versions):
    return {version: {"metadata.yaml": SERIES, COMPONENTS: f"of {version}"} for version in versions}


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Fetches from a URL. Returns the text of the components."""
    (authority := tmp_path / "ca.crt").write_bytes(loopback.authority().cert)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(downloads, "_RETRY_SECONDS", (0, 0))

    async def fetch(url, version="", contracts=("v1beta2", "v1beta1"), **settings):
        listed = [{"name": "acme", "type": "InfrastructureProvider", "url": url}]
        (file := tmp_path / "config.yaml").write_text(yaml.dump({"providers": listed, **settings}))
        async with downloads.opened() as client:
            fetched = await sources.fetch(sources.Request(ACME, version), contracts, Config.read(file), client)
        return fetched.template.fill(str)[0]

    return fetch


@pytest.mark.parametrize("path", [GITHUB, GITLAB])
@pytest.mark.parametrize(
    ("versions", "latest"),
    [
        (("v1.1.0", "v1.10.2", "v1.10.10", "nightly"), "v1.10.10"),
        (("v1.1.0", "v1.10.0-rc.1"), "v1.1.0"),
        (("v0.9.0", "v1.1.0-rc.2", "v1.1.0-rc.10"), "v1.1.0-rc.10"),
        (("v1.0.5", "v2.0.0", "v2.0.1"), "v1.0.5"),
        (tuple(f"v1.1.{patch}" for patch in range(120)), "v1.1.119"),
    ],
)
async def test_latest_is_the_newest_release_for_a_served_contract(fetch, path, versions, latest):
    async with Server(releases(*versions)).running() as server:
        assert await fetch(server.url + path) == f"of {latest}"


async def test_a_release_whose_files_are_not_uploaded_yet_is_passed_over(fetch):
    async with Server(releases("v1.1.0") | {"v1.1.1": {}}).running() as server:
        assert await fetch(server.url + GITHUB) == "of v1.1.0"


async def test_a_named_version_needs_no_call_of_githubs_api(fetch):
    async with Server(releases("v1.0.0", "v1.1.0")).running() as server:
        assert await fetch(server.url + GITHUB, "v1.0.0") == "of v1.0.0"
        assert await fetch(server.url + GITHUB.replace("latest", "download/v1.0.0")) == "of v1.0.0"
        assert not [path for path, _ in server.requests if "/api/" in path]


@pytest.mark.parametrize(
    ("version", "error"),
    [
        ("v0.9.0", "follows the contract v1alpha4"),
        ("v1.0.0", "serve v1beta1 again"),
        ("v3.0.0", "does not say which contract v3.0 follows"),
        ("v1.1.7", "There is no release infrastructure-acme v1.1.7"),
        ("", "no release for the contract v1beta2"),
    ],
)
async def test_a_release_that_cannot_work_is_refused(fetch, version, error):
    async with Server(releases("v0.9.0", "v1.0.0", "v3.0.0")).running() as server:
        with pytest.raises(Failure, match=error):
            await fetch(server.url + GITHUB, version, contracts=["v1beta2"])


@pytest.mark.parametrize("version", ["", "v1.1.0"])
@pytest.mark.parametrize(("path", "name"), [(GITHUB, "github-enterprise-token"), (GITLAB, "gitlab-access-token")])
async def test_a_token_opens_a_private_repository_and_follows_no_redirect(fetch, path, name, version):
    async with Server(releases("v1.1.0"), token="t0ken").running() as server:
        assert await fetch(server.url + path, version, **{name: "t0ken"}) == "of v1.1.0"
        assert {login for path, login in server.requests if path.startswith("/blob")} == {None}


async def test_the_token_for_github_com_goes_to_no_other_host(fetch, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "t0ken")
    async with Server(releases("v1.1.0")).running() as server:
        await fetch(server.url + GITHUB)
        assert {login for _, login in server.requests} == {None}


async def test_a_known_provider_is_looked_up_on_github_com(tmp_path, monkeypatch):
    asked = []

    class Recorder:
        async def get(self, url, token="", accept=""):
            asked.append((str(url), token))
            return b'[{"tag_name": "v1.1.8"}]' if accept else SERIES.encode()

    monkeypatch.setenv("GITHUB_TOKEN", "t0ken")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    await sources.fetch(sources.Request(ACME._replace(name="hetzner")), ["v1beta2"], Config.read(None), Recorder())
    project = "syself/cluster-api-provider-hetzner"
    assert asked == [
        (f"https://api.github.com/repos/{project}/releases?per_page=100&page=1", "t0ken"),
        (f"https://github.com/{project}/releases/download/v1.1.8/metadata.yaml", ""),
        (f"https://github.com/{project}/releases/download/v1.1.8/{COMPONENTS}", ""),
    ]


async def test_a_refusal_names_the_tokens_variable_and_no_secret(fetch, monkeypatch):
    monkeypatch.setenv("GITLAB_ACCESS_TOKEN", "wr0ng")
    async with Server(releases("v1.1.0"), token="t0ken").running() as server:
        with pytest.raises(Failure, match=r"answered 401. Check the token in \$GITLAB_ACCESS_TOKEN") as raised:
            await fetch(server.url.replace("//", "//me:passw0rd@") + GITLAB)
    assert "wr0ng" not in str(raised.value) and "passw0rd" not in str(raised.value)


async def test_a_server_error_is_retried_and_a_rate_limit_is_not(fetch):
    async with Server(releases("v1.1.0")).running() as server:
        server.failures = [web.Response(status=502), web.Response(status=503)]
        assert await fetch(server.url + GITHUB) == "of v1.1.0"
        server.failures = [web.Response(status=403, headers={"X-RateLimit-Remaining": "0"})]
        with pytest.raises(Failure, match=r"rate limit is reached\. Set the token"):
            await fetch(server.url + GITHUB)


async def test_a_file_with_another_digest_than_its_release_lists_is_refused(fetch):
    async with Server(releases("v1.1.0")).running() as server:
        server.digests[COMPONENTS] = "0" * 64
        with pytest.raises(Failure, match="does not have the digest"):
            await fetch(server.url + GITHUB)


async def test_an_unknown_authority_is_refused(fetch, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    async with Server(releases("v1.1.0")).running() as server:
        with pytest.raises(Failure, match=r"is not trusted .*SSL_CERT_FILE"):
            await fetch(server.url + GITHUB)


async def test_downloads_go_through_the_proxy(fetch, monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"http://me:passw0rd@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "other.invalid")
        with pytest.raises(Failure, match="the proxy answered 407") as raised:
            await fetch("https://releases.invalid" + GITHUB)
    assert asked == [b"CONNECT releases.invalid:443 HTTP/1.1\r\n"] and "passw0rd" not in str(raised.value)


async def test_overrides_stand_in_for_a_release_without_any_download(fetch, tmp_path):
    (folder := tmp_path / "cluster-api/overrides/infrastructure-acme/v1.1.0").mkdir(parents=True)
    (folder / "metadata.yaml").write_text(SERIES)
    (folder / COMPONENTS).write_text("overridden")
    with loopback.closed_port() as port:
        url = f"https://127.0.0.1:{port}{GITHUB}"
        assert await fetch(url, "v1.1.0") == "overridden"
        with pytest.raises(Failure, match="connection refused"):
            await fetch(url, "v1.1.0", overridesFolder=str(tmp_path / "elsewhere"))


@pytest.mark.parametrize("url", ["http://releases.invalid" + GITHUB, "https://releases.invalid/x.yaml", "a/b/c.yaml"])
async def test_a_url_of_no_known_form_is_refused(fetch, url):
    with pytest.raises(BadInput, match="The url of infrastructure-acme"):
        await fetch(url)
