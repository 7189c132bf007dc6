"""An app in a process of its own, which does as it is told and can be killed."""

import multiprocessing

import ipcrt
from support import PATIENCE, Child


class _Actions:
    def __init__(self, app):
        self.app = app
        self.held = {}

    def send(self, body, **options):
        self.app.send("pool", body, **options)
        self.app.flush()

    def recv(self, **selectors):
        message = self.app.recv("pool", timeout=0, **selectors)
        self.held[int(message.body)] = message
        return int(message.body), message.deliveries

    def ack(self, number):
        self.held.pop(number).ack()
        self.app.flush()

    def nack(self, number):
        self.held.pop(number).nack(delay=0)
        self.app.flush()

    def close(self):
        self.app.close()


def _obey(pipe, home, name):
    actions = _Actions(ipcrt.connect(name, home=home))
    while True:
        action, args, options = pipe.recv()
        try:
            pipe.send(getattr(actions, action)(*args, **options))
        except ipcrt.Error as error:
            pipe.send(type(error).__name__)


class Puppet:
    """Answers each order with its result, or with the name of the error that it raised."""

    def __init__(self, home, name):
        self._pipe, theirs = multiprocessing.Pipe()
        self._child = Child(_obey, theirs, home, name)
        theirs.close()

    def begin(self, action, *args, **options):
        self._pipe.send((action, args, options))

    def has_answered(self):
        return self._pipe.poll()

    def answer(self):
        assert self._pipe.poll(PATIENCE), "the call did not return"
        try:
            return self._pipe.recv()
        except EOFError:
            return self._child.result()

    def do(self, action, *args, **options):
        self.begin(action, *args, **options)
        return self.answer()

    def kill(self):
        self._child.kill()
        self._pipe.close()
