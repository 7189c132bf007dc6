"""Small things that the store's tests share."""

import contextlib

import ipcrt
from support import PATIENCE, tell, wait_until

DEAD = "ipcrt.dead"


def bodies(app, queue):
    return [message.body for message in app.browse(queue)]


def drain(app, queue):
    """Take and acknowledge all that is there."""
    taken = []
    for message in app.messages(queue, timeout=0):
        message.ack()
        taken.append(message)
    app.flush()
    return taken


def dead_letters(app, count):
    wait_until(lambda: app.info(DEAD).depth >= count, f"{count} dead letters")
    letters = list(app.browse(DEAD))
    assert len(letters) == count
    return letters


def numbered(count, size=0):
    return [b"%*d" % (size, n) for n in range(count)]


def hold_in_child(children, system, queue, count):
    """Return a process that has received `count` messages and will never acknowledge them."""

    def hold():
        app = system.connect()
        held = [app.recv(queue, timeout=PATIENCE) for _ in range(count)]
        tell(len(held))
        app.recv()

    child = children.fork(hold)
    child.hear()
    return child


def restarted(system, kill=True):
    """Close every app, restart the system, and return a new app."""
    system.close_apps()
    system.restart(kill=kill)
    return system.connect()


def send_once_recovered(app, body, **options):
    def attempt():
        with contextlib.suppress(ipcrt.StoreError):
            app.send("jobs", body, **options)
            return True

    wait_until(attempt, "the store to recover")
