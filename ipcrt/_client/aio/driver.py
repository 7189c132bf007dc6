"""Running operations as coroutines. Each step runs in the caller's own task, so whatever a step
takes is returned with no await in between, and a cancellation can land only on a pause."""

import asyncio
import socket
from functools import partial
from time import monotonic, sleep
from typing import Any

from ipcrt._client.aio.spin_wait import SpinWait
from ipcrt._client.aio.watcher import Waiter, Watcher
from ipcrt._client.connection import Reconnector
from ipcrt._client.operation import FOREVER, Operation, T
from ipcrt._glue import Completion, Connection

_SLICE_SECONDS = 0.0005


async def drive(operation: Operation[T], spin_wait: SpinWait | None = None) -> T:
    """Run an operation in this task, with a spin wait if it may well be answered at once."""
    waiter = Waiter()
    try:
        return await _step_through(operation, waiter, spin_wait)
    except BaseException as error:
        waiter.recover_from(error)
        operation.close()  # The exception may have come between its steps.
        raise


async def _step_through(operation: Operation[T], waiter: Waiter, spin_wait: SpinWait | None) -> T:
    try:
        source, seen, deadline, subject = next(operation)
        while True:
            try:
                if spin_wait and type(subject) is Completion and spin_wait.may_pay():
                    assert isinstance(source, Connection)
                    waiter.leave()
                    await spin_wait.until(
                        source, partial(_has_changed, source, subject, _state(subject))
                    )
                    spin_wait = None
                else:
                    await _pause(waiter, source, seen, deadline, subject)
            except BaseException as interruption:
                waiter.recover_from(interruption)
                source, seen, deadline, subject = operation.throw(interruption)
            else:
                source, seen, deadline, subject = next(operation)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        waiter.leave()


def _state(completion: Completion) -> object:
    return completion.reply or completion.outcome or completion.status


def _has_changed(connection: Connection, completion: Completion, before: object) -> bool:
    return connection.drain() or _state(completion) != before


async def _pause(
    waiter: Waiter,
    source: Connection | socket.socket | None,
    seen: int,
    deadline: float,
    subject: Any,
) -> None:
    loop = asyncio.get_running_loop()
    waiter.future = loop.create_future()
    if isinstance(source, Connection):
        Watcher.of(source, loop).add(waiter, seen, subject)
    timer = waiter.wake_after(deadline - monotonic()) if deadline < FOREVER else None
    try:
        if isinstance(source, socket.socket):
            loop.add_reader(source.fileno(), waiter.wake)
        await waiter.future
    finally:
        if isinstance(source, socket.socket):
            loop.remove_reader(source.fileno())
        waiter.resume()
        if timer:
            timer.cancel()


class BackgroundAcks:
    """Operations that no caller awaits: acks that found FIFOOut full."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, operation: Operation[None]) -> None:
        if not next(operation, None):
            return
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:  # A worker thread can wait, but must leave the bell to the loop.
            for _ in operation:
                sleep(0.001)
        else:
            task = loop.create_task(drive(operation))  # Its first step is an early wake-up.
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)


class TimeSlices:
    """Makes calls that never have to wait give way to the rest of the event loop now and then.

    A call that finds the time past `due` awaits `give_way` before it does anything.
    """

    __slots__ = ("_gave_way", "_reconnector", "_sharers", "_turned", "due")

    def __init__(self, reconnector: Reconnector) -> None:
        self._reconnector = reconnector
        self.due = 0.0
        self._turned = True  # whether the loop has gone round since a slice last began
        self._gave_way, self._sharers = 0, 1

    async def give_way(self) -> None:
        connection = self._reconnector.connection
        # A pause lets a quick reader catch up. A timer would take too long.
        while connection.should_pause():
            connection.yield_cpu()
            await asyncio.sleep(0)
        if not self._turned:
            self._gave_way += 1
            await asyncio.sleep(0)
        if self._turned:
            self._turned = False
            asyncio.get_running_loop().call_soon(self._note_turn)
        self.due = monotonic() + _SLICE_SECONDS / self._sharers

    async def give_way_if_due(self) -> None:
        if monotonic() > self.due:
            await self.give_way()

    async def run(self, operation: Operation[T]) -> T:
        """Even a question may be answered before its operation has had to pause."""
        await self.give_way_if_due()
        return await drive(operation)

    def _note_turn(self) -> None:
        self._turned, self._sharers, self._gave_way = True, max(self._gave_way, 1), 0
