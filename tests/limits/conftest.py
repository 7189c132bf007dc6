"""Every system here has a cap on its memory, and pytest-timeout is the cap on time."""

import resource

import pytest

MAX_HEAP = 3 << 30


@pytest.fixture
def system(system):
    dispatcher = system.dispatcher
    dispatcher.rlimit(resource.RLIMIT_DATA, (MAX_HEAP, MAX_HEAP))
    yield system
    assert system.dispatcher == dispatcher, "the dispatcher died during the test"
    assert "Traceback" not in system.log
