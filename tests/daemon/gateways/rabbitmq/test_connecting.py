"""Logins, TLS, reloads, and queues that are not as the gateway left them."""

import json

import pytest

import ipcrt
from bench.brokers.base import LOOPBACK
from ipcrt._base import processes
from support import PATIENCE, wait_until

PASSWORD = "s3cr%41t /:@#é"
DEBUG = '\n[log]\nlevel = "debug"'


def gateways(system):
    return [each for each in system.processes() if processes.RABBITMQ_GATEWAY in each.cmdline()]


def arrives(system, queue):
    system.connect().send(queue, b"", confirm="arrived").wait(PATIENCE)


def test_password_comes_from_a_file_or_the_environment_and_is_never_shown(
    nodes, make_system, configuration, queue
):
    nodes[0].control("add_user", "app", PASSWORD)
    nodes[0].control("set_permissions", "app", ".*", ".*", ".*")
    by_file = configuration(broker='user = "app"\npassword_file = "secret"', settings=DEBUG)
    system = make_system(by_file, env={"SECRET": PASSWORD}).start()
    system.wait_for_log("password file", "cannot be read")
    (system.home / "secret").write_text("s3cr-wrong")
    system.wait_for_log("ACCESS_REFUSED")
    report = system.cli("doctor")
    assert (report.returncode, "ACCESS_REFUSED" in report.stdout) == (1, True)
    (system.home / "secret").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    arrives(system, queue)
    findings = json.loads(system.cli("doctor", "--json").stdout)
    assert [each["level"] for each in findings if each["check"] == "broker cluster"] == ["ok"] * 3

    (system.home / "secret").unlink()
    system.reload(by_file.replace('password_file = "secret"', 'password_env = "SECRET"'))
    wait_until(lambda: system.log.count("sending: connected") == 2, "a new connection")
    arrives(system, queue)
    assert "s3cr" not in system.log + report.stdout + report.stderr


def test_tls_checks_the_authority_and_the_name(start_system, configuration, queue, tls):
    folder, port = tls
    ca_file = f'ca_file = "{folder}/ca.pem"'
    system = start_system(configuration(urls=[f"amqps://{LOOPBACK}:{port}"]))
    system.wait_for_log("certificate verify failed")
    system.reload(configuration(urls=[f"amqps://localhost:{port}"], broker=ca_file))
    system.wait_for_log("not valid for 'localhost'")
    assert ": connected" not in system.log
    system.reload(configuration(urls=[f"amqps://{LOOPBACK}:{port}"], broker=ca_file))
    arrives(system, queue)


def test_gateway_runs_only_while_a_queue_has_a_broker(start_system, configuration, nodes, queue):
    system = start_system('system = "shop"')
    assert not gateways(system)
    system.reload(configuration(urls=[f"amqp://{LOOPBACK}:{system.hold_port()}", nodes[1].url]))
    arrives(system, queue)
    (gateway,) = gateways(system)
    system.reload('system = "shop"')
    wait_until(lambda: not gateway.is_running(), "the gateway to end")


def test_queue_with_other_arguments_is_not_used(start_system, configuration, queue, plain):
    plain.declare({"x-queue-type": "quorum", "x-max-length": 1})
    system = start_system(configuration())
    receipt = system.connect().send(queue, b"kept", confirm="arrived")
    system.wait_for_log("other arguments", "x-overflow")
    with pytest.raises(ipcrt.Timeout):
        receipt.wait(0)
    plain.delete()
    receipt.wait(PATIENCE)
    assert plain.take().body == b"kept"


def test_deleted_queue_is_declared_again(join, queue, plain):
    system = join()
    app = system.connect()
    for body in (b"while nobody reads", b"while subscribed"):
        plain.delete()
        app.send(queue, body)
        with app.recv(queue, timeout=PATIENCE) as job:
            assert job.body == body
