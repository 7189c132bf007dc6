"""With the library stomp.py."""

import queue

import pytest
import stomp

from support import wait_until
from support.stomp import PASSWORD


class Inbox(stomp.ConnectionListener):
    def __init__(self):
        self.messages, self.receipts, self.errors = (queue.Queue() for _ in range(3))
        self.on_message, self.on_receipt = self.messages.put, self.receipts.put
        self.on_error = self.errors.put


@pytest.fixture(params=[False, True], ids=["STOMP", "CONNECT"])
def connection(request, gateway):
    address = [("127.0.0.1", gateway.port)]
    connection = stomp.Connection12(address, heartbeats=(5000, 5000), auto_decode=False)
    connection.set_listener("inbox", Inbox())
    connection.connect("ann", PASSWORD, wait=True, with_connect_command=request.param)
    yield connection
    connection.transport.disconnect_socket()


def test_bodies_and_headers_make_the_round_trip(connection, app, jobs):
    inbox, bodies = connection.get_listener("inbox"), [b"", b"\0", bytes(range(256)) * 300]
    connection.subscribe(f"/queue/{jobs}", "s", ack="client-individual")
    for body in bodies:
        connection.send(f"/queue/{jobs}", body, headers={"note": "c:\nd\\é"})
        frame = inbox.messages.get(timeout=10)
        assert (frame.body, frame.headers["note"]) == (body, "c:\nd\\é")
        connection.nack(frame.headers["ack"])
        again = inbox.messages.get(timeout=10)
        assert (again.body, again.headers["redelivered"]) == (body, "true")
        connection.ack(again.headers["ack"])
    connection.disconnect(receipt="bye")
    assert inbox.receipts.get(timeout=10).headers["receipt-id"] == "bye"
    assert (app.info(jobs).depth, app.info(jobs).unacked) == (0, 0)


def test_transactions_and_errors(connection, app, jobs):
    for end in (connection.abort, connection.commit):
        transaction = connection.begin()
        connection.send(jobs, end.__name__, "text/plain", transaction=transaction)
        end(transaction)
    assert app.recv(jobs, timeout=10).decode() == "commit"
    connection.send("nowhere", "lost")
    error = connection.get_listener("inbox").errors.get(timeout=10)
    assert error.headers["ipcrt-error"] == "NoSuchQueue"
    wait_until(lambda: not connection.is_connected(), "the connection to end")
