"""Control messages, to the handlers of a dispatcher in this process. None may fail unexpectedly."""

import contextlib
import logging
import os
import socket
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import atheris
from msgspec import inspect

from fuzz.arbitrary import Arbitrary

with atheris.instrument_imports(include=["ipcrt"]):
    from ipcrt._base import kernel
    from ipcrt._base.home import Home
    from ipcrt._core import lib
    from ipcrt._daemon.dispatcher.base import configuration
    from ipcrt._daemon.dispatcher.queues.kinds import Kind
    from ipcrt._daemon.dispatcher.system import System
    from ipcrt._protocol import control, packets
    from ipcrt._protocol.settings import QueueSettings

CONFIG = 'system = "s"\n[queue.fixed]\ntopics = ["t*"]\n[alias]\nother = "q"\n'
NAMES = ["q", "app", "fixed", "other", "q@s", "q@far", "t", "t*", "*", "", "s", "size", "1s"]
RESERVED = ["dead", "link.far", "reply.", "reply.1", "carrier.q", "temporary.1"]
KNOWN = {str: NAMES + [f"ipcrt.{name}" for name in RESERVED], bytes: [bytes(24)]}
REPLY = memoryview(bytearray(packets.MAX_REPLY))
REQUESTS = [
    inspect.type_info(kind) for kind in control.Request.__subclasses__() if kind is not control.Stop
]


class Failures(logging.Handler):
    """The dispatcher logs what it did not expect, and carries on."""

    def emit(self, record):
        if record.exc_info:
            raise record.exc_info[1]


class Conversation(contextlib.ExitStack):
    def __init__(self, system, address):
        super().__init__()
        self._system = system
        self.callback(self._turn)
        self._channel = self.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._channel.connect(address)
        self._turn()

    def say(self, packet, fds=()):
        with contextlib.suppress(ConnectionError, EOFError, BlockingIOError):
            packets.send(self._channel, packet, fds)
            self._turn()
            while reply := packets.receive(self._channel, REPLY):
                packets.decode_reply(*reply)
                self.callback(packets.close_all, reply[1])

    def descriptors(self, kind):
        """None, a pipe's read end, or a memfd that is fit for an arena or is not."""
        if kind < 2:
            fds = os.pipe() if kind else []
        else:
            fds = [kernel.memfd("fuzzed")]
            os.ftruncate(fds[0], [1 << 20, 1 << 20, 0, 100][kind - 2])
            kernel.seal(fds[0], 0 if kind == 2 else kernel.ONE_WRITER)
        self.callback(packets.close_all, fds)
        return fds[:1]

    def _turn(self):
        loop = self._system.loop
        loop.run_once(0)
        while loop.epoll.poll(0):
            loop.run_once(0)


def await_departures(system):
    """A connection is not read while another thread is closing the descriptors that it sent."""
    deadline = time.monotonic() + 5
    while system.apps.by_name:
        assert time.monotonic() < deadline
        system.loop.run_once(1_000_000)


def converse(system, address, data):
    source = Arbitrary(data, KNOWN)
    with Conversation(system, address) as conversation:
        if source.below(8) < 7:
            hello = control.Hello(lib.IPCRT_PROTOCOL, "app", QueueSettings())
            conversation.say(packets.encode((1, hello)))
        while source:
            packet = source.packet([2, source.value(source.choice(REQUESTS))])
            conversation.say(packet, conversation.descriptors(source.below(6)))
    await_departures(system)
    standing = {
        name for name, queue in system.queues.by_name.items() if queue.kind is Kind.STANDING
    }
    if made := sorted(standing - {"fixed"}):
        with Conversation(system, address) as sweeper:
            sweeper.say(packets.encode((1, control.Hello(lib.IPCRT_PROTOCOL, "", QueueSettings()))))
            for name in made:
                sweeper.say(packets.encode((2, control.Delete(name))))


def main():
    logging.getLogger("ipcrt").addHandler(Failures())
    logging.getLogger("ipcrt").propagate = False
    # There is no supervisor to signal, and fuzzed text must not run as a program.
    mock.patch.object(configuration, "announce").start()
    mock.patch("subprocess.Popen", side_effect=FileNotFoundError(2, "no programs here")).start()
    mock.patch("ipcrt._daemon.common.logs.setup").start()
    home = Home(tempfile.mkdtemp())
    for folder in home.data_path, home.run_path:
        os.mkdir(folder)
    Path(home.config_path).write_text(CONFIG)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address := f"{home.run_path}/socket")
    listener.listen()
    system = System(home, configuration.read_for_reload(home)[0], listener, on_demand=False)
    system.segment.withdraw()  # or it would outlive the process
    atheris.Setup(sys.argv, lambda data: converse(system, address, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
