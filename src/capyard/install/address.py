"""An address on which to listen, as the flags of `capyard run` give it."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from capyard.errors import BadInput, Failure


@dataclass(frozen=True, slots=True)
class Address:
    """A host and a port. As in Go, an empty host or `::` means every address, of IPv4 and of IPv6."""

    host: str
    port: int

    @classmethod
    def of_url(cls, url: str) -> "Address":
        """Reads the value of `--webhook-url`. Raises BadInput."""
        with suppress(ValueError):
            parts = urlsplit(url)
            is_plain = not (parts.username or parts.query or parts.fragment or parts.path.strip("/"))
            if parts.scheme == "https" and parts.hostname and parts.port != 0 and is_plain and url.isascii():
                return cls(parts.hostname, parts.port or 443)
        raise BadInput(f"--webhook-url must look like https://HOST:PORT, with no path, not {url!r}.{_hint(url)}")

    @classmethod
    def parse(cls, text: str, flag: str) -> "Address":
        """Reads `HOST:PORT`, `[IPV6]:PORT` or `:PORT`. Raises BadInput, which names the flag."""
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.port and parts.netloc == text and text.isascii():
                return cls(parts.hostname or "", parts.port)
        raise BadInput(f"{flag} must look like HOST:PORT, not {text!r}.{_hint(text)}")

    @classmethod
    def listen(cls, text: str, flag: str) -> socket.socket:
        """Opens a listening socket at a flag's address. Raises Failure, which names the flag."""
        try:
            return cls.parse(text, flag).bind()
        except OSError as error:
            raise Failure(f"{flag} {text}: {str(error.strerror).partition(' (')[0]}.") from None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("", "::", "0.0.0.0")

    def bind(self) -> socket.socket:
        """Opens a listening socket. Raises OSError."""
        if self.host in ("", "::"):
            if socket.has_dualstack_ipv6():
                return socket.create_server(("::", self.port), family=socket.AF_INET6, dualstack_ipv6=True)
            return socket.create_server(("0.0.0.0", self.port))
        # As in Go, a name that has addresses of both families stands for the IPv4 one.
        found = socket.getaddrinfo(self.host.encode(), self.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family)


def _hint(text: str) -> str:
    has_bare_ipv6 = text.rpartition("//")[2].count(":") > 1 and "[" not in text
    return " An IPv6 address goes in brackets, as in [fd00::1]:9443." if has_bare_ipv6 else ""
