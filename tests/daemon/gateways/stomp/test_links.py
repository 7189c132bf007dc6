"""STOMP clients and other systems."""

import contextlib
import tomllib

from daemon.links.network import EVERYONE, Network
from support import PATIENCE
from support.stomp import Gateway


def test_client_sends_to_a_remote_queue_and_gets_an_answer():
    with contextlib.closing(Network()) as network:
        shop, depot = network.add("shop"), network.add("depot")
        network.link(shop, depot)
        gateway = Gateway(shop)
        shop.settings |= tomllib.loads(gateway.config())
        shop.settings["allow"] += EVERYONE
        network.start()
        shop.wait_for_log("stomp: listening")
        clerk = depot.connect("clerk")
        clerk.declare("orders")
        with contextlib.closing(gateway):
            client = gateway.connect()
            client.subscribe(client.name)
            client.do(
                "SEND", b"one lamp", destination="/queue/orders@depot", type="order", by="air"
            )
            order = clerk.recv("orders", timeout=PATIENCE)
            assert (order.body, order.type, order.headers) == (b"one lamp", "order", {"by": "air"})
            assert (order.sender, order.persistent) == (f"{client.name}@shop", True)
            clerk.send(order.sender, b"sold out")
            answer = client.expect("MESSAGE")
            assert (answer.body, answer.headers["ipcrt-sender"]) == (b"sold out", "clerk@depot")
            client.write("SEND", destination="orders@atlantis")
            assert client.expect("ERROR").headers["ipcrt-error"] == "NoSuchQueue"
