"""`ipcrt recv` acknowledges what its reader has taken, and commands end with their reader."""

import contextlib
import fcntl
import itertools
import json
import os
import pty
import resource
import select
import signal
import socket
import subprocess
import sys
import termios

import pytest

from support import PATIENCE, wait_until
from support.children import popen

READER_GONE = 128 + signal.SIGPIPE
BODIES = [b"%04d" % number for number in range(3000)]


@pytest.fixture
def app(shared):
    return shared.connect()


@pytest.fixture
def queue(app, request):
    """A delivery that counted would make a dead letter."""
    app.declare(name := f"readers-{request.node.name}", max_deliveries=1)
    yield name
    app.purge(name)
    app.delete(name)


@pytest.fixture
def run(shared):
    """`run(writer, *arguments)` starts a command, and gives it the descriptor as its output."""
    with contextlib.ExitStack() as stack:

        def start(writer, *arguments):
            command = [sys.executable, "-m", "ipcrt", *map(str, arguments), "--home", shared.home]
            process = stack.enter_context(popen(command, stdout=writer, stderr=subprocess.PIPE))
            stack.callback(process.kill)
            os.close(writer)
            return process

        yield start


def socket_pair(kind=socket.SOCK_STREAM):
    return [end.detach() for end in socket.socketpair(type=kind)]


def fifo(folder):
    os.mkfifo(folder / "fifo")
    reader = os.open(folder / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    return reader, os.open(folder / "fifo", os.O_WRONLY)


def wait_for_data(reader):
    assert select.select([reader], [], [], PATIENCE)[0]


def read(reader, size):
    """No more than `size`, as a shell's `read` takes no more than its line."""
    data = b""
    while len(data) < size:
        wait_for_data(reader)
        part = os.read(reader, size - len(data))
        assert part
        data += part
    return data


def unread(reader):
    return int.from_bytes(fcntl.ioctl(reader, termios.FIONREAD, bytes(4)), sys.byteorder)


def left_in(app, queue):
    return [message.body for message in app.browse(queue)]


@pytest.mark.parametrize(
    ("channel", "taken"),
    [(lambda _: os.pipe(), 2500), (fifo, 3), (lambda _: socket_pair(), 3)],
    ids=["pipe", "fifo", "socket"],
)
def test_what_the_reader_leaves_stays_in_the_queue(app, queue, run, tmp_path, channel, taken):
    app.send_many(queue, BODIES)
    reader, writer = channel(tmp_path)
    process = run(writer, "recv", queue, "--lines", "--timeout", 0)
    assert read(reader, 5 * taken + 2).split()[:-1] == BODIES[:taken]  # and a part of the next
    os.close(reader)
    assert (process.wait(PATIENCE), process.stderr.read()) == (READER_GONE, b"")
    assert left_in(app, queue) == BODIES[taken:]


def test_reader_that_reads_ahead_gets_only_the_message_that_it_uses(app, queue, run):
    app.send_many(queue, BODIES)
    reader, writer = os.pipe()
    process = run(writer, "recv", queue, "--json")
    shown = subprocess.check_output(["head", "-n", "2"], stdin=reader, timeout=PATIENCE)
    os.close(reader)
    assert [json.loads(line)["body"] for line in shown.splitlines()] == ["0000", "0001"]
    assert process.wait(PATIENCE) == READER_GONE
    assert left_in(app, queue) == BODIES[2:]


def test_count_is_met_by_what_was_read(app, queue, run):
    app.send_many(queue, BODIES)
    reader, writer = os.pipe()
    process = run(writer, "recv", queue, "--count", 2000)
    assert read(reader, 4 * 1999) == b"".join(BODIES[:1999])
    wait_until(lambda: app.info(queue).unacked == 1 and unread(reader) == 4)
    assert process.poll() is None
    read(reader, 4)
    os.close(reader)
    assert process.wait(PATIENCE) == 0
    assert left_in(app, queue) == BODIES[2000:]


def test_packet_socket_gets_a_packet_for_each_message(app, queue, run):
    app.send_many(queue, BODIES)
    reader, writer = socket_pair(socket.SOCK_SEQPACKET)
    process = run(writer, "recv", queue, "--timeout", 0)
    with socket.socket(fileno=reader) as packets:
        assert list(iter(lambda: packets.recv(4096), b"")) == BODIES
    assert (process.wait(PATIENCE), left_in(app, queue)) == (0, [])


def test_ack_comes_though_another_writer_keeps_the_pipe_from_emptying(app, queue, run):
    app.send(queue, b"mine")
    reader, writer = os.pipe()
    other = os.dup(writer)
    process = run(writer, "recv", queue, "--count", 1)
    wait_for_data(reader)
    os.write(other, bytes(100))
    assert read(reader, 4) == b"mine"
    steps = itertools.cycle([lambda: os.write(other, bytes(1000)), lambda: read(reader, 1000)])
    wait_until(lambda: next(steps)() and process.poll() is not None)
    assert (process.returncode, left_in(app, queue)) == (0, [])
    os.close(reader)
    os.close(other)


@pytest.mark.parametrize(
    ("number", "size"), [(signal.SIGHUP, 4), (signal.SIGTERM, 1_000_000)], ids=["written", "midway"]
)
def test_signal_gives_back_what_is_unread(app, queue, run, number, size):
    app.send_many(queue, [b"read", bytes(size)])
    reader, writer = os.pipe()
    process = run(writer, "recv", queue)
    assert read(reader, 4) == b"read"
    wait_for_data(reader)
    process.send_signal(number)
    process.send_signal(number)
    assert (process.wait(PATIENCE), process.stderr.read()) == (128 + number, b"")
    os.close(reader)
    assert left_in(app, queue) == [bytes(size)]


def test_full_file_keeps_whole_messages_and_the_queue_the_rest(app, queue, run, tmp_path):
    (path := tmp_path / "out").write_bytes(b"old\n")
    process = run(os.open(path, os.O_WRONLY | os.O_APPEND), "recv", queue, "--lines")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4 + 5 * 2000 + 3,) * 2)
    app.send_many(queue, BODIES)
    assert process.wait(PATIENCE) == 1
    assert b"File too large" in process.stderr.read()
    assert path.read_bytes() == b"\n".join([b"old", *BODIES[:2000], b""])
    assert left_in(app, queue) == BODIES[2000:]


@pytest.mark.parametrize("topic", [False, True], ids=["listener", "subscriber"])
def test_what_is_unread_of_an_own_queue_becomes_dead_letters(app, run, topic):
    name = f"readers-own-{topic}"
    reader, writer = os.pipe()
    process = run(writer, "recv", name, *["--topic"] * topic)
    assert name.encode() in process.stderr.readline()
    for body in BODIES[:5]:
        (app.publish if topic else app.send)(name, body, type=name)
    app.flush()
    assert read(reader, 6) == b"000000"
    os.close(reader)
    assert process.wait(PATIENCE) == READER_GONE
    letters = list(app.browse("ipcrt.dead", type=name))
    assert sorted(letter.body for letter in letters) == BODIES[1:5]
    assert {(each.sender, each.dead.reason) for each in letters} == {(app.name, "receiver_gone")}


@pytest.mark.parametrize("channel", [os.pipe, socket_pair, pty.openpty])
def test_recv_ends_with_its_reader_though_no_message_comes(app, queue, run, channel):
    app.send(queue, b"only")
    reader, writer = channel()
    process = run(writer, "recv", queue)
    assert read(reader, 4) == b"only"
    wait_until(lambda: app.info(queue).unacked == 0)
    os.close(reader)
    assert (process.wait(PATIENCE), left_in(app, queue)) == (READER_GONE, [])


@pytest.mark.parametrize(
    "arguments", ["trace nothing", "top --interval 1h", "send readers-mute hi --request"]
)
def test_other_commands_that_wait_end_with_their_reader(shared, run, arguments):
    shared.connect("readers-mute")
    reader, writer = os.pipe()
    os.close(reader)
    assert run(writer, *arguments.split()).wait(PATIENCE) == READER_GONE
