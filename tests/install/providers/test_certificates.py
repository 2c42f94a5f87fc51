"""When a provider's certificate is kept, and what an authority may ask of the leader."""

import msgspec
import pytest

from capyard.api.inventory import ProviderName, ProviderType
from capyard.errors import Failure
from capyard.install.providers.certificates import INJECT_CA, Authority, Wanted
from capyard.kube.core import Secret
from capyard.kube.objects import Key

ACME = ProviderName(ProviderType.INFRASTRUCTURE, "acme")
WANTED = Wanted(namespace="acme", name="serving", secret_name="tls", dns_names=("webhooks.acme.svc",))


def stored(manifest, **data):
    secret = msgspec.convert(manifest, Secret)
    return msgspec.structs.replace(secret, data=secret.data | data)


def test_a_certificate_is_kept_only_while_it_is_whole_and_for_the_same_names():
    authority = Authority.of(ACME, [WANTED], None)
    issued, other = authority.issue(WANTED, None), stored(authority.issue(WANTED, None))
    assert authority.issue(WANTED, stored(issued)) == issued
    assert not authority.is_current(msgspec.structs.replace(WANTED, dns_names=("other",)), stored(issued))
    assert not authority.is_current(WANTED, stored(issued, **{"tls.key": other.data["tls.key"]}))
    assert not authority.is_current(WANTED, stored(issued, **{"tls.crt": b"damaged"}))
    assert not Authority.of(ACME, [WANTED], None).is_current(WANTED, stored(issued))


def test_an_authority_speaks_only_for_its_own_namespace():
    authority, asks = Authority.of(ACME, [WANTED], None), {INJECT_CA: "acme/serving"}
    assert Authority.read(stored(authority.manifest(Key("acme", "a")))).bundle_for(asks)
    elsewhere = Authority.read(stored(authority.manifest(Key("team", "a"))))
    assert elsewhere.certificates == () and elsewhere.bundle_for(asks) is None


@pytest.mark.parametrize(("data", "error"), [(b'{"version": 2}', "newer capyard"), (b"{", "is damaged")])
def test_an_authority_that_cannot_be_read_is_not_replaced(data, error):
    with pytest.raises(Failure, match=error):
        Authority.read(Secret(data={"authority.json": data}))
