import signal

import pytest

from daemon.dispatcher.queues import long_hold
from support import Child

_LONG_HOLD = pytest.StashKey()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Start the minute-long scenario now and judge it last, so that other tests fill the wait."""
    judges = [item for item in items if "long_hold_outcome" in item.fixturenames]
    if judges and not config.option.collectonly:
        items.sort(key=judges.__contains__)
        scenario = config.stash[_LONG_HOLD] = Child(long_hold.play)
        config.add_cleanup(lambda: (scenario.signal(signal.SIGINT), scenario.wait()))


@pytest.fixture
def long_hold_outcome(request):
    return request.config.stash[_LONG_HOLD].result(long_hold.SECONDS + 25)
