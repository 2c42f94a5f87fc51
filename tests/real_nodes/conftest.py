import http.server
import os
import subprocess
import threading

import pytest

from capyard.providers.local import linux, processes
from capyard.providers.local.image import layout, releases

_OUTSIDE = "192.0.2.1"


@pytest.fixture
def own_network():
    """A stand-in for the host's network, from which even egress can reach nothing real."""
    subprocess.run(processes.helper("image.build", releases.DEFAULT), check=True)
    host = linux.own_network()
    linux.unshare(linux.NEW_NETWORK)
    layout.Image(layout.current()).ip("link set lo up", f"address add {_OUTSIDE}/32 dev lo")
    yield
    linux.enter_network(host)
    os.close(host)


@pytest.fixture
def outside(own_network):
    """The address and port of a web server beyond any site. It listens on loopback too."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"outside")

    with http.server.ThreadingHTTPServer(("", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield _OUTSIDE, server.server_port
        server.shutdown()


@pytest.fixture
def own_plane_in_own_network(plane, own_network, own_plane):
    """The shared plane comes first, since starting it fills the cache while there is still a network."""
    own_plane.up()
    return own_plane
