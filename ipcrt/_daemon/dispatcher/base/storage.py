"""The store as the dispatcher's own thread sees it.

The core journals messages; Python adds *notes*, such as a queue's definition, to the same batches.
After a failed commit persistent messages are refused until a trial commit succeeds.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future

from ipcrt._base.home import Home
from ipcrt._core import lib
from ipcrt._daemon.dispatcher.base.loop import Loop
from ipcrt._daemon.store.reader import Reader
from ipcrt._daemon.store.tables import Statement
from ipcrt._daemon.store.writer import Note, Writer
from ipcrt.errors import OutcomeUnknown, StoreError

log = logging.getLogger("ipcrt.store")

_TIDY_AFTER = 1.0
_TIDY_AGAIN_AFTER = 0.05
_RECOVER_EVERY = 0.2

Then = Callable[[Exception | None], None]


class Storage:
    def __init__(self, loop: Loop, home: Home) -> None:
        self._loop = loop
        self._writer = Writer(home, self._space_freed)
        self.reader = Reader(self._writer.commits.files)
        self._waiting: dict[int, Then] = {}
        self._tidying = self._recovering = self._more_to_tidy = self._recovered = False
        self._freed = False
        loop.on_notice[lib.IPCRT_NOTED] = lambda notice: self._noted(notice.subject, notice.code)
        loop.on_notice[lib.IPCRT_LOAD] = lambda notice: self._load(notice.subject)
        loop.on_notice[lib.IPCRT_STORE_FAILED] = lambda _: self._commit_failed()
        if not self._writer.space.take_on_ballast():
            log.error(
                "the disk of %s is nearly full, so persistent sends are refused", home.store_path
            )
            self._failed()
        self._writer.start()

    @property
    def has_commits_to_make(self) -> bool:
        """Not if the store has gone, since no retry can cure that."""
        return not (lib.ipcrt_journal_idle() or self._writer.store_has_gone)

    def close(self) -> None:
        self.reader.close()
        self._writer.stop()

    def write(self, note: Note, then: Then | None = None) -> None:
        """Add to the batch that is gathering. Statements that fail are kept for the next one."""
        number = self._writer.add_note(note)
        if then:
            self._waiting[number] = then

    def write_provisionally(self, statement: Statement, then: Then) -> None:
        """For a statement about messages in the gathering batch, which is undone if they are."""
        self.write(statement, then)

    def _commit_failed(self) -> None:
        """The core has undone the messages that had gathered for the next batch too."""
        self._failed()
        for number in self._writer.withdraw_provisional():
            self._waiting.pop(number)(StoreError("the store cannot be written"))

    def _noted(self, number: int, status: int) -> None:
        if then := self._waiting.pop(number, None):
            failure = (
                "the change is made, but the store cannot be written; it may not outlive a restart"
            )
            then(None if status == lib.IPCRT_DONE else OutcomeUnknown(failure))

    def _load(self, pack: int) -> None:
        def loaded(reading: Future[bytes]) -> None:
            try:
                data = reading.result()
            except StoreError as error:
                log.error("%s", error)
                self._loop.call_later(1, lambda: self._load(pack))
            else:
                lib.ipcrt_pack_loaded(pack, data, len(data))

        self._loop.in_worker(lambda: b"".join(self.reader.pieces(pack)), loaded)

    def _space_freed(self) -> None:
        self._freed = True
        if not self._tidying:
            self._tidying = True
            self._loop.call_soon(lambda: self._tidy_after(_TIDY_AFTER))

    def _tidy_after(self, seconds: float) -> None:
        def tidy() -> None:
            # Each batch compacts a few packs, so go on for as long as batches free something.
            freed, self._freed = self._freed and not lib.ipcrt_batch_adds_messages(), False
            self._tidying = self._more_to_tidy = False
            self._tidying = self._more_to_tidy = self._writer.space.reclaim(pressed=False) or freed

        def tidied(_: Exception | None) -> None:
            if self._more_to_tidy:
                self._tidy_after(_TIDY_AGAIN_AFTER)

        self._loop.call_later(seconds, lambda: self.write(tidy, tidied))

    def _failed(self) -> None:
        lib.ipcrt_journal_accept(False)
        if not self._recovering:
            self._recovering = True
            self._loop.call_later(_RECOVER_EVERY, self._try_recovery)

    def _try_recovery(self) -> None:
        def probe() -> None:
            space = self._writer.space
            for _ in range(64):
                if not space.reclaim(pressed=True):
                    break
            self._recovered = space.take_on_ballast()

        def probed(error: Exception | None) -> None:
            self._recovering = False
            if error or not self._recovered:
                self._failed()
                return
            log.info("the store can be written again")
            lib.ipcrt_journal_accept(True)

        self._recovered = False
        self.write(probe, probed)
