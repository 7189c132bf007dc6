"""No hidden timer ends a wait or a connection. The waits share one half-minute."""

import pytest

from support import Background, tell, wait_until
from support.children import freeze
from support.memory import wait_for_copy
from support.traffic import assert_works, drain, numbered, take, wait_for_blocked


@pytest.mark.long_wait
def test_stopped_sender_and_blocked_calls_outlast_half_a_minute(system, children):
    body = numbered(30, 60_000_000)

    def send():
        app = system.connect("sleeper")
        tell()
        app.send("receiver", body, confirm="consumed").wait(None)  # a reconnection would raise
        app.flush()

    def freeze_in_mid_send():
        child = children.fork(send)
        child.hear()
        wait_for_copy(child.pid)
        freeze(child.pid)
        if not drain(receiver):
            return child
        child.kill()

    receiver, full = system.connect("receiver"), system.connect("full", size=1)
    sleeper = wait_until(freeze_in_mid_send, "a stop to land within the copy")
    sender = system.connect()
    sender.send("full", b"stored")
    sending = Background(sender.send, "full", b"blocked")
    receiving = Background(sender.recv)
    wait_for_blocked(full, "full")

    assert sending.still_running(after=30)
    assert receiving.still_running()
    assert "sleeper" in full.queues()
    assert_works(receiver)

    sleeper.resume()
    whole = take(receiver, 1) == [body]
    assert whole
    sleeper.result()
    assert take(full, 2) == [b"stored", b"blocked"]
    sending.result()
