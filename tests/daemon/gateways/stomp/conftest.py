import contextlib

import pytest

from support import System
from support.stomp import Gateway


@pytest.fixture
def start_gateway(make_system):
    """`start_gateway(config, stomp)` gives a system whose STOMP listener is serving."""
    with contextlib.ExitStack() as gateways:

        def start(*arguments, **options):
            gateway = Gateway(make_system())
            return gateways.enter_context(contextlib.closing(gateway)).start(*arguments, **options)

        yield start


@pytest.fixture(scope="session")
def _lasting_gateway():
    with contextlib.closing(System()) as system:
        yield Gateway(system).start()


@pytest.fixture
def gateway(_lasting_gateway):
    """One that other tests use too. Do not stop or reload it."""
    logged = len(_lasting_gateway.system.log)
    yield _lasting_gateway
    _lasting_gateway.close()
    _lasting_gateway.system.close_apps()
    print(log := _lasting_gateway.system.log[logged:])
    assert "Traceback" not in log


@pytest.fixture
def app(gateway):
    return gateway.system.connect()


@pytest.fixture
def jobs(app):
    """The name of a new standing queue."""
    app.declare(name := f"jobs-{app.name}", retry_delay=0)
    return name
