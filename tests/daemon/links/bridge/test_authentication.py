"""Keys, names and bad bytes."""

import contextlib
import json
import shutil
import socket
import ssl
import struct

import pytest

from daemon.links.network import deliver
from ipcrt._base.home import Home
from ipcrt._daemon.common.unauthenticated import MAX_UNAUTHENTICATED
from ipcrt._daemon.links.bridge import framing, tls
from ipcrt._daemon.links.bridge.identity import KeyFile
from support import PATIENCE, wait_until


def dial(site):
    return socket.create_connection(("127.0.0.1", site.port), PATIENCE)


def preamble(key):
    return tls.PREAMBLE.pack(tls.MAGIC, len(key.certificate())) + key.certificate()


def secure(site, key, announced=None, newest=ssl.TLSVersion.TLSv1_3):
    """A connection made as docs/security.md describes."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = newest
    if key:
        context.load_cert_chain(key.path)
    with dial(site) as connected:
        connected.sendall(preamble(announced or key))
        return context.wrap_socket(connected)


def greet(tls, system, version=1):
    hello = {"version": version, "system": system, "expects": "depot", "instance": "test"}
    tls.sendall(struct.pack("!H", len(encoded := json.dumps(hello).encode())) + encoded)
    if not (size := tls.recv(2)):
        raise ConnectionError
    return json.loads(tls.recv(struct.unpack("!H", size)[0]))


def wait_until_closed(connected):
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while connected.recv(65536):
            pass


def error_of(site, name, words):
    wait_until(lambda: words in (site.link(name).last_error or ""), f"{words!r} at {site.name}")


@pytest.fixture
def key(tmp_path):
    (key := KeyFile(Home(tmp_path))).certificate()
    return key


@pytest.fixture
def guest(depot, key):
    """The key of a second neighbour of the depot."""
    depot.change(link=depot.settings["link"] | {"guest": {"fingerprint": key.fingerprint()}})

    def is_known():
        with secure(depot, key) as tls:
            return "no link" not in greet(tls, "somebody")["refusal"]

    wait_until(is_known, "the bridge manager to reload")
    return key


@pytest.fixture
def undisturbed(depot, till, clerk):
    """Checks that the shop's link lasts through the test."""
    logged = len(depot.log)
    yield
    deliver(till, "orders@depot")
    assert "the link 'shop'" not in depot.log[logged:]
    assert "Traceback" not in depot.log[logged:]


@pytest.mark.parametrize(
    ("name", "words"),
    [("nobody", "has no link with the fingerprint"), ("shop", "two systems are both named")],
)
def test_unknown_key_is_refused_with_the_reason(depot, key, undisturbed, name, words):
    with secure(depot, key) as tls:
        answer = greet(tls, name)
        wait_until_closed(tls)
    assert words in answer["refusal"]
    assert "system" not in answer
    depot.wait_for_log(words, key.fingerprint())


@pytest.mark.parametrize(
    ("name", "version", "words"),
    [
        ("shop", 1, "has the key of a system named 'shop'"),
        ("depot", 1, "two systems are both named 'depot'"),
        ("guest", 2, "versions 1 and 2"),
    ],
)
def test_known_key_is_refused_with_a_wrong_hello(depot, guest, undisturbed, name, version, words):
    with secure(depot, guest) as tls:
        assert words in greet(tls, name, version)["refusal"]
    error_of(depot, "guest", words)
    assert depot.link("guest").state == "down"


def test_certificate_without_its_key_is_worth_nothing(depot, shop, key, undisturbed):
    for held in (key, None):
        with pytest.raises(OSError), secure(depot, held, KeyFile(Home(shop.home))) as tls:
            greet(tls, "shop")


def test_older_tls_is_refused(depot, guest, undisturbed):
    with pytest.raises(OSError):
        secure(depot, guest, newest=ssl.TLSVersion.TLSv1_2)


def test_dialler_refuses_a_listener_with_another_key(shop, depot, key, till, clerk):
    shop.change_link("depot", fingerprint=key.fingerprint())
    error_of(shop, "depot", f"has the fingerprint {depot.fingerprint}")
    receipt = till.send("orders@depot", b"", confirm="arrived")
    assert (shop.link("depot").state, depot.queue("orders").depth) == ("down", 0)
    shop.change_link("depot", fingerprint=depot.fingerprint)
    receipt.wait(PATIENCE)


def test_rubbish_closes_only_its_connection(depot, key, undisturbed, rng):
    opening = preamble(key)
    endless_handshake = b"\x16\x03\x03\x40\x00\x01\x01\xff\xff" + bytes(16_380)
    endless_handshake += (b"\x16\x03\x03\x40\x00" + bytes(16_384)) * 2
    damaged = [bytearray(opening) for _ in range(40)]
    for each in damaged:
        each[rng.randrange(tls.PREAMBLE.size, len(each))] ^= 1 << rng.randrange(8)
    for rubbish in (
        b"GET / HTTP/1.1\r\n\r\n",
        tls.PREAMBLE.pack(tls.MAGIC, 65_535),
        tls.PREAMBLE.pack(tls.MAGIC, 0),
        opening + endless_handshake,
        *(each + b"this is not TLS" for each in damaged),
    ):
        with dial(depot) as connected:
            connected.sendall(rubbish)
            wait_until_closed(connected)
    depot.wait_for_log("sent too much")


@pytest.mark.parametrize(
    "rubbish",
    [framing.HEADER.pack(framing.MAX_FRAME_BYTES + 1), framing.HEADER.pack(64) + b"\xff" * 64],
    ids=["too large", "not a frame"],
)
def test_bad_frame_closes_only_its_link(depot, guest, undisturbed, rubbish):
    with secure(depot, guest) as tls:
        assert greet(tls, "guest")["system"] == "depot"
        depot.wait_for_link("guest")
        tls.sendall(rubbish)
        wait_until_closed(tls)
    depot.wait_for_link("guest", "down")
    assert "nothing was heard" not in wait_until(lambda: depot.link("guest").last_error)


def test_idle_unauthenticated_connections_are_bounded_and_keep_nobody_out(depot, wire, till, clerk):
    with contextlib.ExitStack() as stack:
        first, *_, last = (stack.enter_context(dial(depot)) for _ in range(MAX_UNAUTHENTICATED + 1))
        first.settimeout(tls.HANDSHAKE_SECONDS / 2)
        wait_until_closed(first)
        wire.cut()
        deliver(till, "orders@depot")
        wait_until_closed(last)


def test_copy_of_a_home_does_not_displace_the_original(shop, depot, undisturbed, empty_network):
    copy = empty_network.add("shop")
    shutil.copy(shop.home / "data" / "key.pem", copy.home / "data")
    copy.settings = shop.settings
    copy.write_settings()
    copy.start()
    error_of(copy, "depot", "two systems are both named 'shop'")
    depot.wait_for_log("two systems are both named 'shop', and the other is linked")


def test_keys_change_under_traffic_without_loss(empty_network):
    shop, depot = empty_network.add("shop"), empty_network.add("depot")
    empty_network.link(shop, depot)
    empty_network.start()
    (clerk := depot.connect()).declare("orders")
    till, sent = shop.connect(), []

    def run(site, *arguments):
        sent.extend(batch := [b"%d" % (len(sent) + n) for n in range(100)])
        till.send_many("orders@depot", batch)
        return site.cli(*arguments, check=True).stdout.strip()

    new = run(shop, "id", "--next")
    run(depot, "link", "add", "shop", "--fingerprint", shop.fingerprint, "--fingerprint", new)
    assert run(shop, "id", "--switch") == new != shop.fingerprint
    run(depot, "link", "add", "shop", "--fingerprint", new)
    # The other way, the neighbour is told too late.
    new = run(depot, "id", "--next")
    run(depot, "id", "--switch")
    error_of(shop, "depot", new)
    run(shop, "link", "add", "depot", "--fingerprint", new)
    shop.settle()
    assert [message.body for message in clerk.browse("orders")] == sent
