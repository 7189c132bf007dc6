"""A destination's queues, and admission to them as csrc/dispatcher/link/intake.c does it."""

from collections import deque

from ipcrt._core import lib
from ipcrt._daemon.links.protocol.frames import walk
from ipcrt._daemon.links.protocol.host import Admitted, Progress

SIZES = {"roomy": 10**6, "tight": 2}  # No other queue exists.
MAX_RUNS = 2


class Intake:
    def __init__(self, system):
        self.system, self.world, self.journal = system, system.world, system.journal
        self.depths = dict.fromkeys(SIZES, 0)
        self.waiters = deque()

    def admit(self, arrival, admitted, saving, on_verdict):
        admitted.progress = self._admit(arrival, admitted, saving, on_verdict)

    def _admit(self, arrival, admitted, saving, on_verdict):
        data = arrival.data
        batch = [(self.world.ledger.messages[number], end) for number, _, end in walk(data.records)]
        gated = saving or any(message.persistent for message, _ in batch)
        if gated and self.journal.refusing:
            return Progress.PAUSED
        queue = data.stream.to.partition("@")[0]
        for message, end in batch:
            if self.is_duplicate(message.number, admitted.through):
                continue
            if queue not in SIZES or message.type == "denied":
                if not _refuse(admitted, message, queue):
                    return Progress.MORE
            elif arrival.filled < data.large:
                return Progress.PAUSED
            else:
                inline = data.records[end - len(message.payload) : end]
                payload = b"".join(arrival.segments) if data.large else inline
                assert payload == message.payload, f"{message} was damaged"
                if self.depths[queue] >= SIZES[queue]:
                    return self._wait(admitted, saving, message, on_verdict)
                admitted.durable |= gated
                self._put(message, queue, admitted.durable, arrival.path)
            admitted.through = max(admitted.through, message.number)
        return Progress.DONE

    @staticmethod
    def is_duplicate(number, through):
        return number <= through

    def _wait(self, admitted, saving, message, on_verdict):
        if saving or admitted.durable:
            return Progress.PAUSED
        waiter = message, on_verdict

        def cancel():
            if waiter in self.waiters:
                self.waiters.remove(waiter)
                self.system.later(0, lambda: on_verdict(Admitted(0, [], False, Progress.MORE)))

        self.world.seen["full pool"] += 1
        self.waiters.append(waiter)
        admitted.cancel_wait = cancel
        return Progress.WAITING

    def _put(self, message, queue, durable, path=()):
        def arrive():
            self.world.ledger.arrive(message)

        def placed(committed):
            if queue == "tight":
                pause = self.world.random.expovariate(20) if committed else 0
                self.system.later(pause, self._free_a_place)

        self.world.seen[f"path of {len(path)}"] += 1
        self.depths[queue] += 1
        if durable:
            self.journal.write(arrive, placed, provisional=True)
        else:
            arrive()
            placed(True)

    def _free_a_place(self):
        self.depths["tight"] -= 1
        while self.waiters and self.depths["tight"] < SIZES["tight"]:
            message, on_verdict = self.waiters.popleft()
            if message.persistent and self.journal.refusing:
                on_verdict(Admitted(0, [], False, Progress.PAUSED))
            else:
                self._put(message, "tight", message.persistent)
                on_verdict(Admitted(message.number, [], message.persistent))


def _refuse(admitted, message, queue):
    runs = admitted.refused
    outcome = lib.IPCRT_DENIED if queue in SIZES else lib.IPCRT_NO_SUCH_QUEUE
    if runs and runs[-1][1:] == (admitted.through, outcome):
        runs[-1] = runs[-1][0], message.number, outcome
    elif len(runs) < MAX_RUNS:
        runs.append((message.number, message.number, outcome))
    else:
        return False
    admitted.durable |= message.persistent
    return True
