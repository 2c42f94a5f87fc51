import pytest

from capyard.errors import BadInput, Failure
from capyard.images.crane import Crane
from capyard.images.pulling import pin, pull
from capyard.providers.local.image.oci import ImageStore
from tests.support import registry


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", registry.cache_without_images(tmp_path / "cache"))
    return ImageStore(tmp_path)


async def fetch(reference, said=None):
    say = [].append if said is None else said.append
    return await pull(reference, await pin(reference, Crane(), say), Crane(), say)


async def test_a_tag_is_followed_while_the_registry_gives_it_and_then_comes_from_the_cache(store):
    with registry.serving(store) as address:
        for content in b"first", b"second":
            store.add_image("v1", [store.add_layer({"manager": content})], Entrypoint=["/manager"])
            image = await fetch(f"{address}/acme:v1")
            assert ((image.files / "manager").read_bytes(), image.defaults.entrypoint) == (content, ("/manager",))
            store.manifest("v1").unlink()
        assert await fetch(f"{address}/acme:v1", said := []) == image
        assert "Using the cached" in said[0]
        with pytest.raises(Failure, match=r"Cannot pull .*acme:v2.*--program"):
            await fetch(f"{address}/acme:v2")


async def test_an_altered_layer_is_refused_and_leaves_nothing(store, tmp_path):
    store.add_image("v1", [layer := store.add_layer({"manager": b"good"})])
    blob = store.blob(layer["digest"])
    blob.write_bytes(blob.read_bytes().replace(b"good", b"evil"))
    with registry.serving(store) as address, pytest.raises(Failure, match=r"Cannot pull .*(checksum|digest)"):
        await fetch(f"{address}/acme:v1")
    assert [each.suffix for each in (tmp_path / "cache/capyard/images").iterdir()] == [".lock"]


@pytest.mark.parametrize("reference", ["", "--help", "a b", "acme@sha256:../../x"])
async def test_a_bad_name_is_refused(store, reference):
    with pytest.raises(BadInput, match="not the name of an image"):
        await fetch(reference)
