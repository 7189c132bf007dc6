import secrets

import pytest


@pytest.fixture
def asker(shared):
    return shared.connect("asker")


@pytest.fixture
def worker(shared):
    return shared.connect("worker")


@pytest.fixture
def declare(shared):
    """`declare(**settings)` makes a standing queue for this test alone, and returns its name."""
    made = []

    def declare(**settings):
        made.append(f"jobs-{secrets.token_hex(4)}")
        with shared.connect() as app:
            app.declare(made[-1], **settings)
        return made[-1]

    yield declare
    with shared.connect() as app:
        for name in set(made).intersection(app.queues()):
            app.delete(name)
