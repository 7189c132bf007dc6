"""Calls that the kernel refuses for a while, through no fault of the caller."""

import contextlib
import errno
import itertools
import os
import resource
import socket
import subprocess
import time
from pathlib import Path

import pytest

import ipcrt
from ipcrt._base import home
from ipcrt._core import lib
from ipcrt._protocol import admin, control, packets
from ipcrt._protocol.settings import QueueSettings
from support import PATIENCE, Background, wait_until
from support.traffic import assert_works

BODY = bytes(100_000)  # The receiver needs a descriptor to read it.
LIMIT = 120


@pytest.fixture
def limited(start_system):
    """In a user namespace not even root may have more descriptors in flight than its limit."""
    unprivileged = ["unshare", "--map-root-user"]
    if subprocess.run([*unprivileged, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces cannot be made here")
    return start_system(prefix=["prlimit", f"--nofile={LIMIT}", *unprivileged])


@contextlib.contextmanager
def too_many_in_flight():
    ours, theirs = socket.socketpair()
    with ours, theirs, open(os.devnull) as null:
        socket.send_fds(ours, [b"x"], [null.fileno()] * (LIMIT + 1))
        yield


def test_apps_wait_while_the_dispatcher_cannot_pass_descriptors(limited):
    sender, receiver = limited.connect(), limited.connect("receiver")
    sender.send("receiver", BODY)
    with too_many_in_flight():
        receiving = Background(receiver.recv)
        connecting = Background(limited.connect, "newcomer")
        for name in ("receiver", "newcomer"):
            limited.wait_for_log(name, "waits for the kernel")
        assert_works(sender)
    assert receiving.result().body == BODY
    assert_works(connecting.result())


def test_an_app_that_gives_up_meanwhile_is_forgotten(limited):
    hello = control.Hello(lib.IPCRT_PROTOCOL, "hasty", QueueSettings())
    with too_many_in_flight():
        with home.Home(limited.home).connect() as channel:
            packets.send(channel, packets.encode((1, hello)))
            limited.wait_for_log("hasty", "waits for the kernel")
        wait_until(lambda: not limited.counters().apps, "the app to go")


@pytest.mark.parametrize("code", [errno.ENOMEM, errno.ENOBUFS, errno.ETOOMANYREFS])
def test_a_request_is_made_again_after_a_shortage(shared, monkeypatch, code):
    calls = itertools.count(1)

    def sendmsg(*arguments):
        if next(calls) % 3:
            raise OSError(code, os.strerror(code))
        return socket.SocketType.sendmsg(*arguments)

    monkeypatch.setattr(socket.socket, "sendmsg", sendmsg, raising=False)
    assert admin.ask(home.Home(shared.home), control.ReadCounters(), bytes)
    with shared.connect() as app:
        app.send(app.name, BODY)
        assert app.recv(timeout=PATIENCE).body == BODY


def test_a_shortage_loses_no_wake_up(start_system, tmp_path):
    library, source = tmp_path / "bell.so", Path(__file__).with_name("failing_bell.c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", "-o", library, source], check=True)
    system = start_system(env={"LD_PRELOAD": str(library)})
    sender, receiver = system.connect(), system.connect()
    for body in (b"1", b"2", b"3"):
        receiving = Background(receiver.recv)
        time.sleep(0.05)  # for all three to fall asleep
        sender.send(receiver.name, body)
        assert receiving.result().body == body


def test_connecting_to_a_full_backlog_waits_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(home, "_BACKLOG", 0)
    stopped = home.Home(tmp_path)
    stopped.prepare()
    with stopped.listen() as listener, stopped.connect():
        connecting = Background(stopped.connect)
        assert connecting.still_running(0.05)
        listener.accept()[0].close()
        connecting.result().close()
        monkeypatch.setattr(home, "_BACKLOG_SECONDS", 0.05)
        with pytest.raises(ipcrt.NoRuntime, match="accepts no connections"):
            Background(admin.reload, stopped).result()
        with pytest.raises(ipcrt.NoRuntime, match="does not answer"):
            Background(ipcrt.connect, home=tmp_path, reconnect_timeout=0.05).result()


def test_a_reply_that_loses_one_of_its_descriptors_is_not_misread(children):
    def receive_with_room_for_one():
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        fds = [os.open(os.devnull, os.O_RDONLY)]
        packets.send(theirs, packets.encode_reply(1, bytes(packets.MAX_REPLY), fds), fds)
        os.close(last_free := os.dup(fds[0]))
        resource.setrlimit(resource.RLIMIT_NOFILE, (last_free + 1, last_free + 1))
        received = packets.receive(ours, memoryview(bytearray(packets.MAX_REPLY)))
        return packets.decode_reply(*received).error

    assert children.fork(receive_with_room_for_one).result() == ("Full", packets.OUT_OF_DESCRIPTORS)
