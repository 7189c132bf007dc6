"""A signal handler raises, or uses the app, at each place of each call."""

import _thread
import contextlib
import gc
import signal
import uuid

import pytest

import ipcrt
from ipcrt._protocol import packets
from support import PATIENCE, wait_until
from support.intrusion import IGNORED_IN_FINALIZERS, Interrupted, Intrusions, interrupt

pytestmark = IGNORED_IN_FINALIZERS
LARGE = bytes(40_000)
SOON = {"timeout": PATIENCE}


class Scene:
    """Each method makes one call under intrusion, and checks what came of it."""

    def __init__(self, system, rng, raises):
        self.system, self.app, self.other = system, system.connect(), system.connect()
        self.out, self.jobs, self.beats = (uuid.uuid4().hex for _ in range(3))
        for queue in self.out, self.jobs, self.beats:
            self.app.declare(queue, persistent=False, retry_delay=0)
        self.intrusions = Intrusions(interrupt if raises else self._use_app, rng)
        self.intrusion = self.intrusions.next_place
        self.type = None

    def sweep(self, name):
        def once(number):
            self.type = f"t{number}"  # so that there is a route or a selector to open
            getattr(self, name)()
            self._use_app()
            assert self.app._connection.unacked == self.app.info(self.jobs).unacked == 0

        self.intrusions.sweep(once)

    def _use_app(self):
        self.app.send(self.out, LARGE + b"beat", type=self.type, **SOON)
        with self.app.transaction(**SOON) as tx:
            tx.send(self.beats, b"beat")
        self.app.recv(self.beats, **SOON).ack()

    def _drain(self, queue, app=None):
        self.app.flush()
        app, bodies = app or self.other, []
        with contextlib.suppress(ipcrt.Timeout):
            while True:
                with app.recv(queue, timeout=0) as message:
                    bodies.append(message.body)
        return [body for body in bodies if not body.endswith(b"beat")]

    def _expect_sent(self, *bodies):
        arrived = self._drain(self.out)
        assert arrived == list(bodies) or (self.intrusions.interrupted and not arrived)

    def _take_job(self):
        self.other.send(self.jobs, b"job")
        return self.app.recv(self.jobs, **SOON)

    def _give_back(self, job):
        self.app.flush()
        with contextlib.suppress(ipcrt.Conflict):
            job.nack()
        return self._drain(self.jobs)

    def send(self):
        with self.intrusion():
            self.app.send(self.out, LARGE, type=self.type, confirm="arrived").wait(PATIENCE)
        self._expect_sent(LARGE)

    def blocked_send(self):
        self.app.alter(self.jobs, size=1)
        self.other.send(self.jobs, b"first")
        with self.intrusion(), pytest.raises(ipcrt.Timeout):
            self.app.send(self.jobs, b"second", timeout=0)
        assert self._drain(self.jobs) in [[b"first"], [b"first", b"second"]][: 1 + self.raised]

    def send_many(self):
        bodies, sent = [b"a", bytearray(b"b"), b"c"], None
        with self.intrusion():
            try:
                self.app.send_many(self.out, bodies, type=self.type)
                sent = len(bodies)
            except Interrupted as error:
                sent = getattr(error, "sent", None)
        arrived = self._drain(self.out)
        assert arrived == bodies[: len(arrived)]
        assert sent in (None, len(arrived))

    def loan(self):
        with self.intrusion(), self.app.loan(self.out, len(LARGE), type=self.type) as buffer:
            buffer[:] = LARGE
        self._expect_sent(LARGE)

    def request(self):
        with self.intrusion(), pytest.raises(ipcrt.Timeout):
            self.app.request(self.out, b"asked", type=self.type, timeout=0.001, ttl=60)
        self._expect_sent(b"asked")

    def reply(self):
        with contextlib.suppress(ipcrt.Timeout), self.system.connect() as asker:
            asker.request(self.app.name, b"", timeout=0.001, ttl=60)
        request = self.app.recv(**SOON)
        with self.intrusion():
            request.reply({"answer": 42}, type=self.type)

    def _expect_received(self, receive):
        with self.system.connect() as sender:  # Its arena is new, and must be fetched.
            sender.send(self.app.name, LARGE, type=self.type)
            got = []
            with self.intrusion():
                got = receive()
            assert [message.body for message in got] + self._drain(None, self.app) == [LARGE]

    def recv(self):
        self._expect_received(lambda: [self.app.recv(type=self.type, **SOON)])

    def recv_many(self):
        self._expect_received(lambda: self.app.recv_many([self.jobs, self.app.name], **SOON))

    def messages(self):
        messages = self.app.messages(type=self.type, **SOON)
        self._expect_received(lambda: [next(messages)])

    def recv_in_vain(self):
        with self.intrusion(), pytest.raises(ipcrt.Timeout):
            self.app.recv(type=self.type, timeout=0.001)
        self.other.send(self.app.name, b"later", type=self.type)
        assert self.app.recv(type=self.type, **SOON).body == b"later"

    def nack(self):
        job = self._take_job()
        with self.intrusion():
            job.nack(0)
        assert self._give_back(job) == [b"job"]

    def commit(self):
        job = self._take_job()
        with self.intrusion(), self.app.transaction(**SOON) as tx:
            tx.send(self.out, b"one", type=self.type)
            tx.send(self.out, b"two")
            tx.ack(job)
        outcome = self._give_back(job), self._drain(self.out)
        assert outcome in [([], [b"one", b"two"]), ([b"job"], [])][: 1 + self.raised]

    def retry(self):
        self.other.declare(doomed := uuid.uuid4().hex, persistent=False)
        self.other.send(doomed, b"dead", type=doomed)
        self.other.delete(doomed)
        letter = self.app.recv("ipcrt.dead", type=doomed, **SOON)
        with self.intrusion():
            self.app.retry(letter, to=self.out)
        with contextlib.suppress(ipcrt.Conflict):
            self.app.retry(letter, to=self.out)
        self.app.info()
        assert self._drain(self.out) == [b"dead"]

    def manage(self):
        with self.intrusion():
            self.app.subscribe(self.type)
            self.app.alter(self.app.name, size=100)
            list(self.app.browse(self.jobs))
            self.app.flush()
        self.app.info()
        self.other.publish(self.type, b"news")
        assert len(self._drain(None, self.app)) == (self.type in self.app._reconnector.topics)

    def connect_and_close(self):
        app = None
        with self.intrusion():
            app = self.system.connect(self.jobs + "-worker")
            app.close()
        if app:
            app.close()
        wait_until(lambda: self.jobs + "-worker" not in self.other.queues())

    def reconnect(self):
        self.app.flush()
        self._drain(self.out)
        self.app._connection.end()
        with self.intrusion():
            self.app.send(self.out, b"again", **SOON)
        for _ in range(2):  # Each reports one thing.
            with contextlib.suppress(ipcrt.MessagesLost, ipcrt.OutcomeUnknown):
                self.app.flush()
        self._expect_sent(b"again")

    @property
    def raised(self):
        return self.intrusions.interrupted


CALLS = [name for name, value in vars(Scene).items() if callable(value) and name[0] != "_"][1:]


@pytest.mark.parametrize("handler", ["raises", "sends"])
@pytest.mark.parametrize("call", CALLS)
def test_call_survives_a_handler_at_every_place(shared, rng, call, handler):
    Scene(shared, rng, handler == "raises").sweep(call)


@pytest.mark.parametrize("handler", ["raises", "sends"])
def test_queue_survives_a_handler_at_every_place(children, rng, handler):
    def sweep():
        queue, beats = ipcrt.JoinableQueue(), ipcrt.Queue()
        intrusions = Intrusions(interrupt if handler == "raises" else lambda: beats.put(1), rng)

        def once(number):
            item, put, got = (number, bytes(70_000)), False, []
            with intrusions.next_place():
                queue.put(item, timeout=PATIENCE)
                put = True
                got.append(queue.get(timeout=PATIENCE))
            got += [queue.get() for _ in range(queue.qsize())]
            assert got == [item] or not (put or got)
            for _ in got:
                queue.task_done()
            queue.join()

        intrusions.sweep(once)

    children.fork(sweep).result(timeout=80)


@pytest.mark.parametrize("trip", [signal.raise_signal, _thread.interrupt_main])
def test_handlers_and_finalizers_wait_while_an_answer_is_applied(shared, children, trip):
    """The sweeps cannot reach this code, because it puts off tracing too."""

    def scenario():
        app, receive, ran = shared.connect(), packets.receive, []

        def handler(*_):
            app.send(app.name, b"handler", type="new", **SOON)
            raise Interrupted

        class Garbage:
            def __del__(self):
                app.send(app.name, b"finalizer", type="new", **SOON)
                ran.append("finalizer")

        def receive_and_intrude(*args):
            if received := receive(*args):
                packets.receive = receive
                trip(signal.SIGUSR1)
                garbage = [Garbage(), *([] for _ in range(20_000))]
                garbage.append(garbage)
                del garbage
                ran.extend([] for _ in range(50_000))
                ran[:] = [event for event in ran if event] + ["answer"]
            return received

        signal.signal(signal.SIGUSR1, handler)
        packets.receive = receive_and_intrude
        with pytest.raises(Interrupted):
            app.send(app.name, b"interrupted", type="new")
        gc.collect()
        assert ran == ["answer", "finalizer"]
        assert signal.getsignal(signal.SIGUSR1) is handler
        assert gc.isenabled()
        return sorted(message.body for message in app.messages(timeout=0))

    assert children.fork(scenario).result() == [b"finalizer", b"handler"]
