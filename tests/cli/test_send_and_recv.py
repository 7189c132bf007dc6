"""`ipcrt send` and `ipcrt recv`."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import numpy
import pytest

from support import PATIENCE, Background
from support.children import popen


@pytest.fixture
def queue(shared, request):
    name = f"cli-{request.node.name}"
    app = shared.connect()
    app.declare(name, persistent=False)
    yield name
    app.purge(name)
    app.delete(name)


@contextlib.contextmanager
def running(system, *args):
    command = [sys.executable, "-m", "ipcrt", *args, "--home", system.home]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with popen(command, bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_binary_data_passes_unchanged(shared, queue):
    body = bytes(range(256)) * 5000 + b"\r\n"
    assert shared.cli("send", queue, input=body, text=False).returncode == 0
    assert shared.cli("recv", queue, "--count", 1, text=False).stdout == body


def test_each_line_is_a_message(shared, queue):
    lines = [b"one\r", b"", b"\xff" * 200_000, *(b"%d" % n for n in range(3000)), b"unfinished"]
    shared.cli("send", queue, "--lines", input=b"\n".join(lines), text=False, check=True)
    assert shared.connect().info(queue).depth == len(lines)
    drained = shared.cli("recv", queue, "--lines", "--timeout", 0, text=False)
    assert (drained.returncode, drained.stdout) == (0, b"\n".join(lines) + b"\n")


def test_line_from_a_slow_pipe_goes_at_once(shared, queue):
    with running(shared, "send", queue, "--lines") as sender:
        sender.stdin.write(b"first\nsec")
        with shared.connect().recv(queue, timeout=PATIENCE) as message:
            assert message.body == b"first"


def test_options_of_send_show_in_the_json_of_recv(shared, queue):
    options = "--type note --header a=b=c --priority 7 --correlation-id c1 --ttl 1h --name clerk"
    shared.cli("send", queue, "héllo", *options.split(), "--confirm", "arrived", check=True)
    shared.connect().send(queue, b"\xff")
    received = shared.cli("recv", queue, "--json", "--count", 2, "--name", "reader").stdout
    text, binary = map(json.loads, received.splitlines())
    expected = {"body": "héllo", "type": "note", "headers": {"a": "b=c"}, "priority": 7}
    assert (expected | {"correlation_id": "c1", "sender": "clerk"}).items() <= text.items()
    assert text["expires"] - text["created"] == pytest.approx(3600, abs=5)
    assert binary["body_base64"] == "/w=="


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_recv_listens_under_a_free_name_until_it_is_told_to_stop(shared, number):
    with running(shared, "recv", "cli-listener", "--lines") as listener:
        assert b"listening under that name" in listener.stderr.readline()
        shared.connect().send("cli-listener", b"hi")
        assert listener.stdout.readline() == b"hi\n"
        listener.send_signal(number)
        assert listener.wait(PATIENCE) == 128 + number
        assert listener.stderr.read() == b""


def test_recv_acknowledges_only_what_it_has_written(shared, queue):
    app = shared.connect()
    app.send_many(queue, [b"1", b"2", b"3"])
    assert shared.cli("recv", queue, "--count", 1).stdout == "1"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed_pipe, open("/dev/full", "wb") as full_disk:
        unread, unwritten = (
            shared.cli("recv", queue, capture_output=False, stdout=sink, stderr=subprocess.PIPE)
            for sink in (closed_pipe, full_disk)
        )
    assert (unread.returncode, unread.stderr) == (128 + signal.SIGPIPE, "")
    assert unwritten.returncode == 1
    assert "No space left" in unwritten.stderr
    nowhere = shared.cli("recv", queue, "--count", 1, preexec_fn=lambda: os.close(1))
    assert (nowhere.returncode, "Bad file descriptor" in nowhere.stderr) == (1, True)
    assert [message.body for message in app.browse(queue)] == [b"2", b"3"]


def test_body_shown_on_a_terminal_stays_text(shared, queue):
    shared.connect().send(queue, b"\x1b[2Jone\ntwo\xff")
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stdout:
        shared.cli("recv", queue, "--count", 1, capture_output=False, stdout=stdout, check=True)
        assert [shown.readline(), shown.readline()] == [b"\\x1b[2Jone\r\n", b"two\\xff\r\n"]


def test_running_out_of_time_says_how_far_it_got(shared):
    shared.connect("cli-small", size=2)
    result = shared.cli("send", "cli-small", "x", "--count", 5, "--timeout", 0.05)
    assert result.returncode == os.EX_TEMPFAIL
    assert "2 messages had been sent" in result.stderr


def test_recv_that_gets_too_few_times_out(shared, queue):
    shared.connect().send(queue, b"only")
    result = shared.cli("recv", queue, "--count", 2, "--timeout", "50ms")
    assert (result.returncode, result.stdout) == (os.EX_TEMPFAIL, "only")
    assert "1 of 2 came" in result.stderr


def test_values_and_arrays_are_shown_as_such(shared):
    app = shared.connect("shown")
    app.send("shown", {"item": "lamp"})
    app.send("shown", numpy.zeros((2, 3), "uint8"))
    assert '{"item":"lamp"}' in shared.cli("queue", "browse", "shown").stdout
    value, array = json.loads(shared.cli("queue", "browse", "shown", "--json").stdout)
    assert (value["value"], array["array"]) == ({"item": "lamp"}, {"dtype": "|u1", "shape": [2, 3]})


def test_send_and_recv_do_requests_and_topics(shared):
    server = shared.connect("prices")
    asking = Background(shared.cli, "send", "prices", "lamp", "--request")
    server.recv(timeout=PATIENCE).reply(b"12")
    assert asking.result().stdout == "12"
    hearing = Background(shared.cli, "recv", "news.*", "--topic", "-n", 1)
    while hearing.still_running(after=0.1):
        shared.cli("send", "news.today", "rain", "--topic", check=True)
    assert hearing.result().stdout == "rain"


def test_a_message_that_a_listener_cannot_write_becomes_a_dead_letter(shared):
    app = shared.connect()
    with open("/dev/full", "wb") as full:
        listening = Background(shared.cli, "recv", "unwritten", capture_output=False, stdout=full)
        app.wait_for("unwritten", timeout=PATIENCE)
        app.send("unwritten", b"precious", type="unwritten")
        assert listening.result().returncode != 0
    with app.recv("ipcrt.dead", type="unwritten", timeout=PATIENCE) as letter:
        assert (letter.body, letter.sender, letter.headers) == (b"precious", app.name, {})


def test_a_pause_in_a_non_blocking_input_is_not_its_end(shared, queue):
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    app = shared.connect()
    with open(reader, "rb") as source, open(writer, "wb", buffering=0) as sink:
        sending = Background(shared.cli, "send", queue, "--lines", stdin=source)
        for line in (b"one", b"two"):
            sink.write(line + b"\n")
            with app.recv(queue, timeout=PATIENCE) as message:
                assert message.body == line
            assert sending.still_running(after=0.05)
        sink.close()
        assert sending.result().returncode == 0


def test_a_full_non_blocking_output_is_waited_for(shared, queue):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    shared.connect().send(queue, bytes(3_000_000))
    with open(reader, "rb") as source:
        reading = Background(source.read)
        with open(writer, "wb") as sink:
            result = shared.cli("recv", queue, "-n", 1, capture_output=False, stdout=sink)
        assert (result.returncode, reading.result()) == (0, bytes(3_000_000))
