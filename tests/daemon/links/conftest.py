"""Linked systems. Starting them is dear, so tests share them and they are put back in between."""

import contextlib

import pytest

from daemon.links import topologies
from daemon.links.network import Network


@pytest.fixture(scope="session")
def _lasting_networks():
    networks = {}
    yield networks
    for network in networks.values():
        network.close()


@pytest.fixture
def network(request, _lasting_networks):
    """The module's `TOPOLOGY`, or a pair. A test may stop, cut and reconfigure any of it."""
    build = getattr(request.module, "TOPOLOGY", topologies.pair)
    with contextlib.ExitStack() as unless_reset:
        fresh = build not in _lasting_networks
        network = Network() if fresh else _lasting_networks.pop(build)
        unless_reset.callback(network.close)
        if fresh:
            build(network)
            network.start().remember()
        logged = {site: len(site.log) for site in network.sites.values()}
        yield network
        for site, start in logged.items():
            print(f"--- {site.name}\n{site.log[start:]}")
        network.reset()
        _lasting_networks[build] = network
        unless_reset.pop_all()


@pytest.fixture
def empty_network():
    with contextlib.closing(Network()) as network:
        yield network


@pytest.fixture
def shop(network):
    return network.sites["shop"]


@pytest.fixture
def depot(network):
    return network.sites["depot"]


@pytest.fixture
def wire(network):
    """In a pair: `out` runs from the shop to the depot."""
    return network.wires["shop", "depot"]


@pytest.fixture
def till(shop):
    return shop.connect("till")


@pytest.fixture
def clerk(depot):
    """An app at the depot, where it has declared the queue "orders"."""
    app = depot.connect("clerk")
    app.declare("orders")
    return app
