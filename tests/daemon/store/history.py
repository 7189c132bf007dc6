"""Workers that record what they were told, and the check of that record against the queues."""

import collections
import contextlib
import itertools
import random
import time

import ipcrt
from daemon.store.helpers import DEAD
from support import wait_until

IN_DOUBT = ipcrt.OutcomeUnknown, ipcrt.MessagesLost


class Journal:
    """Lines of event, message name and time. Each is one append, which `kill -9` cannot undo."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def note(self, event, *names, at=None):
        moment = at or time.monotonic()
        with self._path.open("ab", buffering=0) as file:
            file.write("".join(f"\n{event} {name} {moment} ." for name in names).encode())

    def read(self):
        """For each event, the names that it happened to, each with its times."""
        events = collections.defaultdict(lambda: collections.defaultdict(list))
        for line in self._path.read_text().splitlines():
            if line.endswith(" ."):  # a kill can cut an append short where it crosses a page
                event, name, moment, _ = line.split()
                events[event][name].append(float(moment))
        return events

    def wait_for(self, event, count):
        """Return once `event` has happened `count` more times."""
        start, mark = self._path.stat().st_size, f"\n{event} ".encode()
        with self._path.open("rb") as file:
            wait_until(
                lambda: file.seek(start) == start and file.read().count(mark) >= count, event
            )


def name_of(message):
    name, *padding = message.body.decode().split()
    assert set(padding) <= {name}, "a torn body"
    return name


def send(home, journal, seed):
    """Send singly and in batches; some calls give up on a full queue, some messages expire."""
    app, dice = ipcrt.connect(home=home), random.Random(seed)
    numbers = (f"{dice.getrandbits(48):x}" for _ in itertools.count())
    while True:
        names = list(itertools.islice(numbers, dice.choice([1, 1, 1, 8])))
        batch = [f"{name} ".encode() * dice.choice([1] * 20 + [80] * 9 + [6000]) for name in names]
        options = {"timeout": dice.choice([0, 0.005]), "ttl": dice.choice([None] * 9 + [0.005])}
        try:
            if len(batch) == 1:
                app.send("jobs", batch[0], **options)
            else:
                app.send_many("jobs", batch, **options)
            journal.note("sent", *names)
        except IN_DOUBT as error:
            journal.note("sent", *names[: error.sent])
        except ipcrt.Error as error:
            journal.note("sent", *names[: error.sent])
            journal.note("refused", *names[error.sent :])
            time.sleep(0.002)


def consume(home, journal, seed):
    """Acknowledge most messages and give some back."""
    app, dice = ipcrt.connect(home=home), random.Random(seed)
    while True:
        asked = time.monotonic()
        batch = app.recv_many("jobs", max=dice.choice([1, 8]))
        journal.note("received", *map(name_of, batch), at=asked)
        time.sleep(dice.uniform(0, 0.003))
        acked = [message for message in batch if dice.random() < 0.9]
        journal.note("acking", *map(name_of, acked))
        with contextlib.suppress(*IN_DOUBT):
            for message in batch:
                message.ack() if any(message is each for each in acked) else message.nack(delay=0)
            app.flush()
            journal.note("flushed", *map(name_of, acked))


def faults(journal, app):
    """The broken promises, by kind. Every worker must have been killed."""
    wait_until(lambda: not app.info("jobs").unacked and not app.info("jobs").consumers)
    # The lifetimes are short: let them end, so that no message moves between the two looks.
    wait_until(lambda: not any(message.expires for message in app.browse("jobs")))
    app.flush()
    left = collections.Counter(map(name_of, [*app.browse("jobs"), *app.browse(DEAD)]))
    events = journal.read()
    appeared = left.keys() | events["received"].keys()
    found = {
        "sent but lost": events["sent"].keys() - left.keys() - events["acking"].keys(),
        "refused but there": events["refused"].keys() & appeared,
        "stored twice": {name for name, count in left.items() if count > 1},
        "acked but back": {
            name
            for name, times in events["flushed"].items()
            if name in left or len(times) > 1 or max(events["received"][name]) > times[0]
        },
    }
    return {kind: sorted(names)[:5] for kind, names in found.items() if names}
