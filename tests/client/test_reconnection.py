"""Apps across the death and restart of the runtime."""

import contextlib

import pytest

import ipcrt
from support import PATIENCE, Background, tell
from support.children import freeze, wait_for_sleep
from support.traffic import assert_works, drain, mixed, take, wait_for_blocked

RESTARTS = {
    "dispatcher killed": lambda system: system.kill_dispatcher(),
    "runtime killed": lambda system: system.restart(kill=True),
    "orderly": lambda system: system.restart(),
}


@pytest.mark.parametrize("restart", RESTARTS.values(), ids=RESTARTS)
def test_waiting_calls_resume_or_raise(system, restart):
    reader, watcher = system.connect("reader"), system.connect()
    full, sender = system.connect("full", size=1), system.connect()
    receipt = sender.send("full", b"stored", confirm="consumed")
    sending = Background(sender.send, "full", b"blocked")
    receiving = Background(reader.recv)
    watching = Background(watcher.wait_for, "newcomer")
    wait_for_blocked(full, "full")

    restart(system)

    with pytest.raises(ipcrt.OutcomeUnknown):
        receipt.wait(PATIENCE)
    newcomer = system.connect("newcomer")
    watching.result()
    newcomer.wait_for("reader", timeout=PATIENCE)
    newcomer.send("reader", b"resumed")
    assert receiving.result().body == b"resumed"
    assert_sent_once_or_raised(full, sending)


def assert_sent_once_or_raised(full, sending):
    """A blocked send that returns has been delivered once; otherwise it says why not."""
    received = drain(full)
    try:
        sending.result()
    except (ipcrt.OutcomeUnknown, ipcrt.NoSuchQueue):
        assert b"blocked" not in received + drain(full)
    else:
        assert (received + drain(full)).count(b"blocked") == 1


def test_app_returns_under_its_name_with_its_settings(system):
    named, unnamed = system.connect("named", size=2, when_full="reject"), system.connect()
    generated = unnamed.name
    system.kill_dispatcher()
    assert_works(named)
    assert_works(unnamed)
    assert unnamed.name == generated
    unnamed.send_many("named", [b"1", b"2"])
    with pytest.raises(ipcrt.Full):
        unnamed.send("named", b"3")


def test_open_route_works_after_a_restart_with_fresh_ids(system):
    receiver, sender = system.connect("receiver"), system.connect()
    ids = set()
    for _ in range(2):
        sender.send_many("receiver", [mixed(number) for number in range(30)])
        messages = list(receiver.messages(timeout=0))
        assert [message.body for message in messages] == [mixed(number) for number in range(30)]
        ids |= {message.id for message in messages}
        system.kill_dispatcher()
        assert_works(receiver)
        sender.wait_for("receiver", timeout=PATIENCE)
    assert len(ids) == 60


@pytest.mark.parametrize("call", ["flush", "close"])
def test_possible_loss_is_logged_and_raised_once(system, caplog, call):
    system.connect("unread")
    sender, bystander = system.connect("sender"), system.connect()
    sender.send("unread", b"doomed")
    system.kill_dispatcher()
    with pytest.raises(ipcrt.MessagesLost):
        getattr(sender, call)()
    assert "sender" in caplog.text
    getattr(sender, call)()
    bystander.flush()


def test_send_to_a_dead_runtime_is_never_lost_in_silence(system):
    receiver, sender = system.connect("receiver"), system.connect()
    sender.send("receiver", b"opens the route")
    take(receiver, 1)
    system.kill_dispatcher()
    assert_works(receiver)
    try:
        sender.send("receiver", b"after")
        sender.flush()
    except (ipcrt.MessagesLost, ipcrt.OutcomeUnknown):
        assert drain(receiver) in ([], [b"after"])
    else:
        assert drain(receiver) == [b"after"]


def test_call_gives_up_after_reconnect_timeout_and_the_next_tries_again(system):
    app = system.connect("hopeful", reconnect_timeout=0.2)
    system.kill()
    for _ in range(2):
        with pytest.raises(ipcrt.NoRuntime):
            app.recv()
    with pytest.raises(ipcrt.NoRuntime, match="ipcrt serve"):
        system.connect()
    system.start()
    assert_works(app)


def test_timeout_and_close_hold_while_the_runtime_is_away(system):
    app = system.connect(reconnect_timeout=600)
    system.stop()
    with pytest.raises((ipcrt.Timeout, ipcrt.NoRuntime)):
        Background(app.recv, timeout=0.05).result()
    receiving = Background(app.recv)
    assert receiving.still_running(after=0.05)
    Background(app.close).result()
    with pytest.raises(ipcrt.Closed):
        receiving.result()


def test_name_taken_during_the_outage_is_reported(system, children):
    def wait():
        app = system.connect("contested")
        tell()
        app.recv()

    child = children.fork(wait)
    child.hear()
    wait_for_sleep(child.pid)
    freeze(child.pid)
    system.kill_dispatcher()
    usurper = system.connect("contested")
    child.resume()
    with pytest.raises(ipcrt.NameTaken, match="contested"):
        child.result()
    assert_works(usurper)


def test_stream_across_crashes_is_ordered_and_whole(system, children):
    def send():
        app, number = system.connect(), 0
        while True:
            with contextlib.suppress(ipcrt.OutcomeUnknown, ipcrt.NoSuchQueue):
                app.send("receiver", mixed(number := number + 1))

    receiver = system.connect("receiver", size=100)
    children.fork(send)
    numbers = []
    for _ in range(3):
        for body in take(receiver, 1_000):
            numbers.append(int.from_bytes(body[:8], "little"))
            assert body == mixed(numbers[-1])
        system.dispatcher.kill()
    assert numbers == sorted(set(numbers))


def test_second_runtime_on_a_home_fails_and_leaves_the_first(system, make_system):
    app = system.connect()
    app.send(app.name, b"held")
    second = make_system(home=system.home)
    assert second.launch().wait(PATIENCE) != 0
    assert "already" in second.log
    assert take(app, 1) == [b"held"]
    app.flush()
    assert_works(system.connect())
    assert system.counters().supervisor_pid == system.process.pid
