"""`Queue`: a temporary queue on a private runtime, with the interface of multiprocessing's."""

import operator
import os
import queue
import threading
import weakref
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any, Generic, NoReturn, TypeVar

from ipcrt._client.app import App
from ipcrt._client.operation import run
from ipcrt._client.queue import private
from ipcrt._client.queue.pickling import Pickler, as_bytes
from ipcrt._glue import Receiver
from ipcrt.errors import Closed, NoRuntime, NoSuchQueue, OutcomeUnknown, Timeout

T = TypeVar("T")
R = TypeVar("R")

_MAX_SIZE = 2**31 - 1
_MAX_BYTES_FOR_CLEARING, _MAX_BYTES_FOR_REUSE = 1024, 32_768
_NOT_REACHED = Closed, NoRuntime, NoSuchQueue  # Nothing was put or got.
_idle_picklers: list[Pickler] = []  # Making one costs more than a small `put`.


class _Unconnected:
    """Fails as an app does after a fork, so that the usual call needs no check of its own."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Closed


UNCONNECTED: Any = _Unconnected()


class Queue(Generic[T]):
    """A first-in, first-out queue of picklable objects. A `maxsize` of 0 or less means no limit.

    Child processes inherit it, whatever their start method, so `ctx` is accepted and not needed.
    """

    __module__ = "ipcrt"
    _app: App

    def __init__(self, maxsize: int = 0, *, ctx: context.BaseContext | None = None) -> None:
        maxsize = min(operator.index(maxsize), _MAX_SIZE)
        home = private.process().own_home()
        app = private.process().app(home)
        reader, hold = os.pipe()
        try:
            name = run(private.declare(app, maxsize if maxsize > 0 else "unlimited", reader))
        except BaseException:
            os.close(hold)
            raise
        finally:
            os.close(reader)
        self._attach(home, name, maxsize if maxsize > 0 else _MAX_SIZE, hold)
        self._app = app

    def _attach(self, home: str, name: str, maxsize: int, hold: int) -> None:
        """The queue lasts while any process has `hold` open."""
        self._home, self._name, self._maxsize, self._hold = home, name, maxsize, hold
        self._app = UNCONNECTED
        self._closed_in: int | None = None
        self._closed_after_put = False
        weakref.finalize(self, os.close, hold).atexit = False

    def __getstate__(self) -> tuple[str, str, int, Any]:
        context.assert_spawning(self)
        return self._home, self._name, self._maxsize, reduction.DupFd(self._hold)

    def __setstate__(self, state: tuple[str, str, int, Any]) -> None:
        home, name, maxsize, duplicate = state
        os.set_inheritable(hold := duplicate.detach(), False)
        self._attach(home, name, maxsize, hold)

    def put(self, obj: T, block: bool = True, timeout: float | None = None) -> None:
        """Add `obj`, or raise `queue.Full`. Once this returns, the caller may exit or die."""
        try:
            pickler = _idle_picklers.pop()
        except IndexError:
            pickler = Pickler()
        pieces = pickler.pieces
        try:
            pickler.dump(obj)
            timeout = None if block and timeout is None else _timeout_of(block, timeout)
            if len(pieces) == 1:
                try:
                    if timeout is None:
                        self._app.send(self._name, pieces[0])
                    else:
                        self._app.send(self._name, pieces[0], timeout=timeout)
                    return
                except _NOT_REACHED:
                    pass
                except OutcomeUnknown as error:
                    raise _gone() from error
            self._put_pieces(pieces, timeout)
        except Timeout:
            if timeout is None:
                raise
            raise queue.Full from None
        finally:
            if len(pieces) == 1 and (size := len(pieces.pop())) < _MAX_BYTES_FOR_REUSE:
                if size < _MAX_BYTES_FOR_CLEARING:
                    pickler.clear_memo()
                else:  # The memo may have grown, and would stay slow to clear.
                    pickler.memo = {}
                _idle_picklers.append(pickler)

    def _put_pieces(self, pieces: list[Any], timeout: float | None) -> None:
        def send(app: App) -> None:
            views, end = as_bytes(pieces), 0
            with app.loan(self._name, sum(map(len, views)), timeout=timeout) as body:
                for view in views:
                    start, end = end, end + len(view)
                    body[start:end] = view

        self._check_open()
        self._call(send)

    def get(self, block: bool = True, timeout: float | None = None) -> T:
        """Remove and return the oldest item, or raise `queue.Empty`."""
        # The glue takes and unpickles in one step, so that no exception here can lose the item.
        try:
            try:
                if block and timeout is None:
                    return self._app._receiver(self._name).unpickled  # type: ignore[no-any-return]
                return self._receiver(self._app, block, timeout).unpickled  # type: ignore[no-any-return]
            except _NOT_REACHED:
                self._check_open()
            try:
                return self._receiver(self._connect(), block, timeout).unpickled  # type: ignore[no-any-return]
            except _NOT_REACHED as error:
                raise _gone() from error
        except Timeout:
            raise queue.Empty from None

    def _receiver(self, app: App, block: bool, timeout: float | None) -> Receiver:
        return app._receiver(self._name, timeout=_timeout_of(block, timeout))

    def put_nowait(self, obj: T) -> None:
        self.put(obj, False)

    def get_nowait(self) -> T:
        return self.get(False)

    def qsize(self) -> int:
        return self._call(lambda app: app.info(self._name).depth)

    def empty(self) -> bool:
        if self._closed_after_put and self._closed_in == os.getpid():
            raise OSError("handle is closed")  # As the original does, once its feeder has ended.
        return not self.qsize()

    def full(self) -> bool:
        return self.qsize() >= self._maxsize

    def close(self) -> None:
        """This process will put and get no more. Others go on."""
        if self._app is not UNCONNECTED:
            self._closed_after_put = self._name in self._app._reconnector.connection.routes
        self._closed_in, self._app = os.getpid(), UNCONNECTED

    def join_thread(self) -> None:
        """There is no feeder thread to wait for: an item is in the queue once it has been put."""
        assert self._closed_in == os.getpid(), f"Queue {self!r} not closed"

    def cancel_join_thread(self) -> None:
        """Exiting never waits for the queue, so there is nothing to cancel."""

    def _check_open(self) -> None:
        if self._closed_in == os.getpid():
            raise ValueError(f"Queue {self!r} is closed")

    def _call(self, action: Callable[[App], R]) -> R:
        try:
            return action(self._connect())
        except (*_NOT_REACHED, OutcomeUnknown) as error:
            raise _gone() from error

    def _connect(self) -> App:
        """This process's connection, made if need be."""
        app = private.process().app(self._home)
        if self._closed_in != os.getpid():
            self._app = app
        return app


def _gone() -> BaseException:
    if private.process().has_left and threading.current_thread().daemon:
        return SystemExit()  # It ends the thread without a word.
    return NoRuntime(
        "this queue is gone: the process that made it has ended, or its runtime was killed"
    )


def _timeout_of(block: bool, timeout: float | None) -> float | None:
    if not block:
        return 0
    return None if timeout is None else max(timeout, 0)
