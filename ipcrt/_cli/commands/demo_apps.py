"""The apps of `ipcrt demo`. The last argument names the function to run, and so the app."""

import os
import sys
import time

import ipcrt
from ipcrt._cli import output

TIMEOUT_SECONDS = 30
STREAM_SECONDS = 1.0
STREAM_BODY = bytes(64)


def tell(app: ipcrt.App, what: str) -> None:
    output.say(f"   {app.name} (pid {os.getpid()}) {what}")


def printer(app: ipcrt.App) -> None:
    invoice = app.recv(timeout=TIMEOUT_SECONDS)
    tell(app, f"got {invoice.body!r}, of type {invoice.type}, from {invoice.sender}")
    app.send(invoice.sender, b"printed " + invoice.body)


def billing(app: ipcrt.App) -> None:
    app.wait_for("printer", timeout=TIMEOUT_SECONDS)
    app.send("printer", b"invoice 17", type="invoice")
    answer = app.recv(timeout=TIMEOUT_SECONDS)
    tell(app, f"got {answer.body!r} from {answer.sender}")


def guest(app: ipcrt.App) -> None:
    try:
        app.send("jobs", b"let me in")
    except ipcrt.Denied as denial:
        tell(app, f"was refused with Denied: {denial}")
    else:
        sys.exit("the policy let the guest's message through")


def planner(app: ipcrt.App) -> None:
    app.send("jobs", b"water the plants")
    tell(app, "sent a job that nobody is waiting for")


def worker(app: ipcrt.App) -> None:
    with app.recv("jobs", timeout=TIMEOUT_SECONDS) as job:
        tell(app, f"got {job.body!r} from {job.sender}")


def streamer(app: ipcrt.App) -> None:
    app.wait_for("counter", timeout=TIMEOUT_SECONDS)
    sent, end = 0, time.monotonic() + STREAM_SECONDS
    while time.monotonic() < end:
        for _ in range(10_000):
            app.send("counter", STREAM_BODY)
        sent += 10_000
    app.send("counter", str(sent))


def counter(app: ipcrt.App) -> None:
    body = app.recv(timeout=TIMEOUT_SECONDS).body
    received, start = 0, time.monotonic()
    while body == STREAM_BODY:
        body = app.recv(timeout=TIMEOUT_SECONDS).body
        received += 1
    elapsed = time.monotonic() - start
    if received != int(body):
        sys.exit(f"{int(body)} messages were sent, and {received} came")
    rate = f"{received / elapsed:,.0f} messages a second"
    tell(app, f"got all {received:,} in {elapsed:.2f} s: {rate}")


def till(app: ipcrt.App) -> None:
    app.send("orders@depot", b"3 crates", confirm="arrived").wait(TIMEOUT_SECONDS)
    tell(app, "sent an order to orders@depot, and has the receipt for its arrival")


def kiosk(app: ipcrt.App) -> None:
    app.send("orders@depot", b"5 barrels")
    tell(app, "sent an order, which waits in the transmission queue")


def clerk(app: ipcrt.App) -> None:
    with app.recv("orders", timeout=TIMEOUT_SECONDS) as order:
        tell(app, f"got {order.body!r} from {order.sender}, by {' -> '.join(order.path)}")


if __name__ == "__main__":
    *_, home, name = sys.argv
    with ipcrt.connect(name, home=home) as app:
        globals()[name](app)
