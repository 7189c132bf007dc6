"""Both ends of a request."""

import pytest

import ipcrt
from support import PATIENCE, Background, tell


def ask(app, to, body=b"?", **options):
    """A request under way."""
    return Background(app.request, to, body, **options)


def echo(app, queue=None):
    """Answer each request with its own body, until the app closes."""

    def serve():
        for request in app.messages(queue):
            with request:
                request.reply(request.view)

    return Background(serve)


def failure_of(asking):
    with pytest.raises(ipcrt.Undeliverable) as failure:
        asking.result()
    return failure.value.reason


def take_and_hang(system, name, queue=None, ack=False):
    """For a child, which tells when it has connected, and when it has taken a message."""
    app = system.connect(name)
    tell()
    request = app.recv(queue, timeout=PATIENCE)
    if ack:
        request.ack()
    tell()
    app.recv(type="never")
