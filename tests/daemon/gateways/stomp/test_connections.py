import socket
import time

import psutil
import pytest

import ipcrt
from ipcrt import _config as config
from ipcrt._client.extended import blocking
from ipcrt._config.policy import Who
from ipcrt._daemon.common.unauthenticated import MAX_UNAUTHENTICATED
from ipcrt._daemon.dispatcher.apps.lifecycle import Lifecycle
from ipcrt._daemon.gateways.stomp import credentials, listener
from support import wait_until
from support.stomp import EVERYTHING, PASSWORD, write_certificate

TLS = 'certificate_file = "cert.pem"\nkey_file = "key.pem"'


@pytest.mark.parametrize(
    ("command", "headers", "cause"),
    [
        ("SEND", {"destination": "jobs"}, "must be CONNECT"),
        ("CONNECT", {"accept_version": "1.2"}, "no anonymous access"),
        ("CONNECT", {"accept_version": "1.0,1.1", "login": "a", "passcode": "b"}, "only STOMP 1.2"),
        ("CONNECT", {"accept_version": "1.2", "login": "nobody", "passcode": ""}, "is wrong"),
        ("CONNECT", {"content_length": 10_000}, "8,192 bytes"),
    ],
)
def test_a_client_that_does_not_log_in_is_refused(gateway, command, headers, cause):
    client = gateway.dial()
    client.write(command, **headers)
    assert cause in client.refusal()


@pytest.mark.parametrize("name", ["ipcrt.link.depot", "a@b"])
def test_a_bad_name_is_refused(gateway, name):
    assert "`client-id`" in gateway.dial().hello(client_id=name).refusal()


def test_guesses_are_slow_even_side_by_side_and_no_password_is_logged(start_gateway):
    gateway = start_gateway(EVERYTHING + '[log]\nlevel = "debug"')
    start = time.monotonic()
    for client in [gateway.dial().hello(passcode=f"guess-{n}") for n in range(2)]:
        assert "is wrong" in client.refusal()
    gateway.connect()
    assert time.monotonic() - start >= 2 * credentials.PENALTY_SECONDS
    assert "guess-" not in gateway.system.log and "s3cret" not in gateway.system.log


def test_password_files_as_people_save_them(start_gateway):
    gateway = start_gateway()
    saved = {"bare": b"p\xc3\xa9", "crlf": b"\xef\xbb\xbfp\xc3\xa9\r\n", "empty": b"\n"}
    saved["wide"] = "pé\r\n".encode("utf-16")
    for name, data in saved.items():
        (gateway.system.home / f"{name}.txt").write_bytes(data)
    rules = '[[allow]]\nlogin = "*"'
    with pytest.raises(ipcrt.ConfigError, match="missing.txt"):
        gateway.system.reload(gateway.config(rules, logins=[*saved, "missing"]))
    gateway.system.reload(gateway.config(rules, logins=saved))
    gateway.system.wait_for_log("'empty' is closed", "empty.txt")
    for name in ("bare", "crlf", "wide"):
        gateway.connect(login=name, passcode="pé")
    for name in ("empty", "missing"):
        assert "is wrong" in gateway.dial().hello(name, "").refusal()


def test_a_login_has_only_what_is_granted_and_only_while_it_is(start_gateway):
    queues = "[queue.inbox]\n[queue.secret]\n"
    rules = queues + '[[allow]]\nlogin = "ann"\nsend = ["inbox"]\n'
    gateway = start_gateway(rules + 'recv = ["inbox"]')
    system = gateway.system
    for command in ("SEND", "SUBSCRIBE"):
        client = gateway.connect()
        client.write(command, destination="secret", id=0)
        assert "login 'ann' may not" in client.refusal()
    assert "under that name" in gateway.dial().hello(client_id="boss").refusal()

    reader, writer = gateway.connect(), gateway.connect()
    reader.do("SUBSCRIBE", destination="inbox", id=0)
    system.reload(gateway.config(rules))
    assert "may not receive" in reader.refusal()
    writer.do("SEND", destination="inbox")
    system.reload(gateway.config(queues))
    assert "lost its rights" in writer.refusal()
    assert "may not connect" in gateway.dial().hello().refusal()

    system.reload(gateway.config(rules))
    client = gateway.connect()
    (system.home / "ann.txt").write_text("new")
    system.reload(gateway.config(rules))
    assert "password changed" in client.refusal()
    client = gateway.connect(passcode="new")
    system.reload(gateway.config(rules, logins=[]))
    assert "login" in client.refusal()


def test_the_dispatcher_accepts_only_a_configured_login_and_only_from_its_owner(gateway):
    with pytest.raises(ipcrt.Denied, match="no login 'bob'"):
        blocking.connect(None, gateway.system.home, 0, login="bob")
    with pytest.raises(ipcrt.Denied, match="only the user who runs"):
        Lifecycle.check_connect(object.__new__(Lifecycle), Who("a", 54_321, login="ann"))


def test_heartbeats_go_both_ways(gateway, app, jobs):
    app.send(jobs, b"held")
    client = gateway.connect(heart_beat="100,100")
    client.subscribe(jobs, ack="client")
    client.expect("MESSAGE")
    until = time.monotonic() + 1  # longer than it puts up with silence
    while time.monotonic() < until:
        client.socket.send(b"\n")
        assert set(client.socket.recv(100)) == set(b"\n")
    assert "no heartbeat" in client.refusal()
    assert app.recv(jobs, timeout=10).body == b"held"


def test_a_flood_of_unauthenticated_connections_pushes_out_only_its_own(gateway):
    with socket.create_connection(("127.0.0.1", gateway.port), 10, ("127.0.0.2", 0)) as elsewhere:
        flood = [gateway.dial() for _ in range(MAX_UNAUTHENTICATED)]
        assert flood[0].read() is None
        flood[0].socket.close()
        flood[0].socket = elsewhere
        flood[0].hello().expect("CONNECTED")


@pytest.mark.long_wait
def test_a_silent_unauthenticated_connection_is_dropped(gateway):
    client = gateway.dial()
    client.socket.settimeout(3 * listener.LOGIN_SECONDS)
    assert client.read() is None


def test_the_limits_on_frames_and_connections(start_gateway):
    gateway = start_gateway(stomp='max_frame = "1KiB"\nmax_connections = 1')
    client = gateway.connect()
    assert "`max_connections`" in gateway.dial().hello().refusal()
    client.write("SEND", bytes(8 << 20), destination=client.name)
    assert "1,024 bytes" in client.refusal()


def test_the_listener_follows_the_configuration_and_comes_back_from_a_kill(start_gateway):
    gateway = start_gateway(rules := EVERYTHING + "[queue.jobs]")
    system, client = gateway.system, gateway.connect()
    client.subscribe("jobs", ack="client")
    client.do("SEND", b"kept", destination="jobs")
    gateway.process.kill()
    wait_until(lambda: system.log.count("stomp: listening") == 2, "a new listener")
    client, process = gateway.connect(), gateway.process
    client.subscribe("jobs", ack="client")
    assert client.expect("MESSAGE").body == b"kept"
    system.reload(rules)
    assert client.refusal()
    client.socket.close()
    assert not psutil.wait_procs([process], 10)[1]
    assert system.connect().info("jobs").depth == 1
    assert "Traceback" not in system.log


def test_tls_and_a_renewed_or_broken_certificate(start_gateway):
    gateway = start_gateway()
    system = gateway.system

    def secure():
        client = gateway.dial()
        client.socket = trusting.wrap_socket(client.socket, server_hostname="localhost")
        client.name = client.hello().expect("CONNECTED").headers["session"]
        return client

    for round in (1, 2):
        trusting = write_certificate(system.home)
        (system.home / f"mark{round}.txt").touch()  # The log then shows that the reload is done.
        system.reload(gateway.config(stomp=TLS, logins=["ann", f"mark{round}"]))
        system.wait_for_log(f"'mark{round}' is closed")
        client = secure()
    (system.home / "key.pem").write_text("broken")
    system.reload(gateway.config(stomp=TLS))
    system.wait_for_log("stay as they were", "key.pem")

    for each in (client, secure()):
        each.do("SEND", body := bytes(range(256)) * 12_000, destination=each.name)
        each.subscribe(each.name)
        assert each.expect("MESSAGE").body == body
        each.do("DISCONNECT")
        assert each.read() is None
    assert gateway.dial().hello().read() is None
    assert "Traceback" not in system.log and PASSWORD not in system.log


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('listen = "0.0.0.0"', "in the clear"),
        ('listen = "[::]:61613"', "in the clear"),
        ('listen = "localhost.example"', "in the clear"),
        ('key_file = "key.pem"', "go together"),
        ("max_frame = 10", "1 KiB"),
        ("login.ann = {}", "password_file"),
        ('login.ann = {password = "hunter2"}', "password"),
    ],
)
def test_a_bad_table_is_refused(table, cause):
    with pytest.raises(ipcrt.ConfigError, match=cause) as refusal:
        config.parse(f"[stomp]\n{table}".encode(), "ipcrt.toml")
    assert "hunter2" not in str(refusal.value)


def test_reload_to_an_address_in_use_leaves_the_listener_and_its_clients(start_gateway):
    gateway = start_gateway()
    client = gateway.connect()
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        gateway.system.reload(gateway.config().replace(f":{gateway.port}", f":{taken}"))
        gateway.system.wait_for_log("stay as they were", "in use")
    for each in (client, gateway.connect()):
        each.do("DISCONNECT")
