"""A client that corrupts its own lanes or socket is cut off, and harms nobody else."""

import contextlib
import ctypes
import faulthandler
import itertools
import os
import random
import re
import select
import signal
import socket
import stat

import ipcrt
from ipcrt._base.home import Home
from support import PATIENCE
from support.memory import shared_mappings
from support.traffic import Bystanders, assert_works, drain, mixed


def open_sockets():
    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                found.add(descriptor)
    return found


def connect_and_expose(system, name):
    """A new app, with its sockets and the memory of its lanes."""
    sockets = open_sockets()
    mapped = {ctypes.addressof(each) for each in shared_mappings("ipcrt-lanes")}
    app = system.connect(name)
    channels = [socket.socket(fileno=os.dup(each)) for each in sorted(open_sockets() - sockets)]
    lanes = [
        each for each in shared_mappings("ipcrt-lanes") if ctypes.addressof(each) not in mapped
    ]
    assert channels and lanes
    return app, channels, lanes


def is_cut_off(channel):
    poller = select.poll()
    poller.register(channel, select.POLLRDHUP)
    return bool(poller.poll(PATIENCE * 1000))


def test_client_that_overwrites_its_lanes_is_cut_off_and_named(system, children, rng):
    def scribble(name, rng):
        app, channels, lanes = connect_and_expose(system, name)
        app.send("witness", b"while sane")
        app.flush()
        for memory in lanes:
            # Beyond this lie only rings that the dispatcher writes and never reads.
            memory[: 2**22] = rng.randbytes(2**22)
        # An idle lane is not read at all, so ring its doorbell as the app's next call would.
        [bell] = [each for each in channels if each.type == socket.SOCK_STREAM]
        with contextlib.suppress(ConnectionError):
            bell.send(b"\0")
        return all(map(is_cut_off, channels))

    witness = system.connect("witness")
    with Bystanders(system):
        for name in ("scribbler-a", "scribbler-b"):
            child = children.fork(scribble, name, random.Random(rng.random()))
            assert child.result(timeout=2 * PATIENCE)
            assert drain(witness) == [b"while sane"]
            system.wait_for_log(name)


def test_stray_writes_in_mid_traffic_harm_nobody_else(system, children, rng):
    def scribble(rng):
        app, _, [lanes] = connect_and_expose(system, None)
        faulthandler.disable()  # it may well crash or hang itself
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        app.send_many(app.name, [mixed(number) for number in range(30)], confirm="consumed")
        app.recv()
        # Most of the memory is never read; the bytes that matter lie beside those in use.
        in_use = [found.start() for found in re.finditer(rb"[^\0]+", lanes[: 2**21])]
        for number in range(200):
            with contextlib.suppress(ipcrt.Timeout):
                app.send(app.name, mixed(number), timeout=0)
                for place in rng.sample(in_use, 3):
                    lanes[place + rng.randrange(8)] = rng.randbytes(1)
                app.recv(timeout=0)

    dispatcher = system.dispatcher
    with Bystanders(system):
        for _ in range(15):
            scribblers = [children.fork(scribble, random.Random(rng.random())) for _ in range(4)]
            for child in scribblers:
                child.wait()
    assert system.dispatcher == dispatcher
    assert_works(system.connect())


def test_client_that_sends_noise_on_its_socket_is_cut_off_and_named(system, children, rng):
    def babble(name, size, which):
        _, channels, _ = connect_and_expose(system, name)
        with contextlib.suppress(ConnectionError):
            for _ in range(20):
                channels[which].send(rng.randbytes(size))
        return all(map(is_cut_off, channels))

    with Bystanders(system):
        for size, which in itertools.product((3, 64, 100_000), (0, -1)):
            name = f"babbler {size} {which}"
            assert children.fork(babble, name, size, which).result(timeout=2 * PATIENCE)
            system.wait_for_log(name)


def test_noise_or_silence_in_place_of_a_greeting_holds_up_nobody(system, rng):
    home = Home.locate(system.home)
    with Bystanders(system), home.connect():
        for size in (2, 16, 1_000, 100_000):
            with home.connect() as channel:
                channel.send(rng.randbytes(size))
                assert is_cut_off(channel)
        assert_works(system.connect())
    system.wait_for_log(str(os.getpid()))


def test_descriptors_pushed_at_the_dispatcher_are_not_kept(system, rng):
    system.connect()
    before = system.dispatcher.num_fds()
    for _ in range(5):
        with Home.locate(system.home).connect() as channel, open(os.devnull) as null:
            socket.send_fds(channel, [rng.randbytes(16)], [null.fileno()] * 100)
            assert is_cut_off(channel)
    assert system.dispatcher.num_fds() < before + 10
