"""A listener that cannot have its port does not look healthy."""

import contextlib
import json
import socket

import psutil
import pytest

from ipcrt._base import processes
from ipcrt._base.home import Home
from ipcrt._cli import doctor, listeners
from support import wait_until
from support.children import freeze, has_ended

MODULES = {
    "bridge": processes.BRIDGE_MANAGER,
    "stomp": processes.STOMP_LISTENER,
    "metrics": processes.METRICS_ENDPOINT,
}


def configuration(ports):
    return "".join(f'[{name}]\nlisten = "127.0.0.1:{port}"\n' for name, port in ports.items())


@contextlib.contextmanager
def taken(ports):
    with contextlib.ExitStack() as servers:
        for port in ports.values():
            servers.enter_context(socket.create_server(("127.0.0.1", port)))
        yield


def statuses(system):
    """What doctor makes of each listener."""
    found = {each.check: each.level for each in doctor.examine(Home(system.home))}
    return [found[f"{name} listener"] for name in MODULES]


def wait_for_health(system):
    wait_until(lambda: statuses(system) == ["ok"] * 3, "every listener to have its port")


def wait_for_complaints(system, logged):
    def complaints():
        lines = [line for line in system.log[logged:].splitlines() if "already in use" in line]
        return all(any(f"error {name}" in line for line in lines) for name in MODULES)

    wait_until(complaints, "every listener to have tried")


@pytest.fixture
def system(make_system, monkeypatch):
    monkeypatch.setattr(listeners, "START_SECONDS", 0)
    return make_system()


def test_a_port_that_is_taken_at_the_start_is_a_problem_until_it_is_free(system):
    ports = {name: system.hold_port() for name in MODULES}
    system.configure(configuration(ports))
    with taken(ports):
        system.start()
        wait_for_complaints(system, 0)
        assert statuses(system) == ["problem"] * 3
        assert system.cli("status").stdout.count("NOT listening on 127.0.0.1:") == 3
    wait_for_health(system)
    status = json.loads(system.cli("status", "--json").stdout)
    assert {each["name"]: each["listening"] for each in status["listeners"]} == dict.fromkeys(
        MODULES, True
    )


def test_a_port_that_is_lost_at_a_restart_or_not_got_at_a_reload_is_a_problem(system):
    ports, others = ({name: system.hold_port() for name in MODULES} for _ in range(2))
    system.configure(configuration(ports))
    wait_for_health(system.start())
    freeze(system.process.pid)
    for child in [system.process_of(module) for module in MODULES.values()]:
        child.kill()
        wait_until(lambda child=child: has_ended(child))
    with taken(ports):
        psutil.Process(system.process.pid).resume()
        wait_for_complaints(system, 0)
        assert statuses(system) == ["problem"] * 3
    wait_for_health(system)
    with taken(others):
        logged = len(system.log)
        system.reload(configuration(others))
        wait_for_complaints(system, logged)
        assert statuses(system) == ["problem"] * 3
