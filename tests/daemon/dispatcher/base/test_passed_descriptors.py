"""No descriptor that an app passes can hold up the dispatcher or the supervisor."""

import contextlib
import signal
import socket
import struct

import pytest

from ipcrt._base.home import Home
from ipcrt._core import lib
from ipcrt._protocol import control, packets
from ipcrt._protocol.settings import QueueSettings
from support import PATIENCE, wait_until
from support.children import freeze
from support.traffic import assert_works


@pytest.fixture
def sink():
    """A port that never reads."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        yield server.getsockname()


def lingering(sink):
    """A socket whose last close waits for an hour."""
    channel = socket.create_connection(sink)
    channel.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            channel.send(bytes(65536))
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
    return channel


def pass_on(channel, data, passed, padding=0, flags=0):
    """Leave the receiver with the only reference to `passed`, behind `padding` others."""
    with passed, socket.socket() as other:
        fds = struct.pack(f"{padding + 1}i", *[other.fileno()] * padding, passed.fileno())
        channel.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)], flags)


def wrapped(passed):
    """A socket with `passed` unread in it, where nobody can change its options."""
    outer, sender = socket.socketpair()
    with sender:
        pass_on(sender, b"x", passed)
    return outer


def ask(channel, request=None):
    if request:
        channel.send(packets.encode((1, request)))
    buffer = memoryview(bytearray(packets.MAX_REPLY))
    packet, fds = wait_until(lambda: packets.receive(channel, buffer), "an answer")
    return packets.decode_reply(packet, fds), fds


def packet(request):
    return packets.encode((2, request))


def after_noise(channel, _, passed):
    channel.send(b"noise")
    pass_on(channel, packet(control.ListQueues()), passed)


def after_empty_packets(channel, _, passed):
    channel.send(b"")
    channel.send(b"")
    pass_on(channel, b"", passed)


def after_the_bell_is_garbled(_, bell, passed):
    bell.send(b"\1" * 100)
    pass_on(bell, b"\0", passed)


WAYS = {
    "with a request": lambda channel, _, fd: pass_on(channel, packet(control.ListQueues()), fd),
    "as an arena": lambda channel, _, fd: pass_on(channel, packet(control.OpenArena(0, 0)), fd),
    "as a pipe": lambda channel, _, fd: pass_on(channel, packet(control.DeclareTemporary(1)), fd),
    "with noise": lambda channel, _, fd: pass_on(channel, b"noise", fd),
    "with nothing": lambda channel, _, fd: pass_on(channel, b"", fd),
    "among many": lambda channel, _, fd: pass_on(channel, packet(control.ListQueues()), fd, 100),
    "left unread": after_noise,
    "behind empty packets": after_empty_packets,
    "on the bell": lambda _, bell, fd: pass_on(bell, b"\0", fd),
    "out of band": lambda _, bell, fd: pass_on(bell, b"\0", fd, flags=socket.MSG_OOB),
    "left on the bell": after_the_bell_is_garbled,
}


def test_a_socket_whose_close_blocks_holds_up_nobody_however_it_comes(system, sink):
    dispatcher, bystander = system.dispatcher, system.connect()
    for way, send in WAYS.items():
        print(way)
        with Home(system.home).connect() as channel:
            *others, bell = ask(channel, control.Hello(lib.IPCRT_PROTOCOL, way, QueueSettings()))[1]
            packets.close_all(others)
            with socket.socket(fileno=bell) as bell:
                freeze(dispatcher.pid)
                send(channel, bell, wrapped(lingering(sink)))
                dispatcher.resume()
                assert_works(bystander)
                assert_works(system.connect())
    system.close_apps()
    assert system.dispatcher == dispatcher
    assert system.stop() == 0


def test_an_app_goes_on_after_passing_what_was_not_wanted(shared, sink):
    with Home(shared.home).connect() as channel:
        packets.close_all(ask(channel, control.Hello(lib.IPCRT_PROTOCOL, "a", QueueSettings()))[1])
        freeze(shared.dispatcher.pid)
        pass_on(channel, packet(control.ListQueues()), lingering(sink))
        pass_on(channel, packet(control.ListQueues()), socket.socket(), padding=100)
        shared.dispatcher.resume()
        replies = [ask(channel)[0], ask(channel)[0], ask(channel, control.ListQueues())[0]]
    assert [(reply.number, reply.error) for reply in replies] == [(2, None), (2, None), (1, None)]


def test_a_connection_that_was_never_accepted_does_not_hold_up_the_stop(make_system, sink):
    system = make_system()
    system.launch()
    freeze(system.dispatcher.pid)
    with Home(system.home).connect() as channel:
        pass_on(channel, b"x", lingering(sink))
    freeze(system.process.pid)
    system.dispatcher.kill()
    system.process.terminate()
    system.process.send_signal(signal.SIGCONT)
    assert system.process.wait(PATIENCE) == 0
