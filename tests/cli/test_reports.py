"""`ipcrt status`, `top` and `metrics`."""

import json
import os
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

import ipcrt
from ipcrt._base.home import Home
from ipcrt._cli.commands import reports as commands
from ipcrt._cli.top.activity import Monitor
from ipcrt._cli.top.screen import Screen, View
from support import needs_root, wait_until
from support.children import freeze

ODD = '[red]"注文\\'
CONFIG = f"[queue.'{ODD}']\n[link.far]\nfingerprint = 'sha256:{'a' * 64}'\n"


def test_reports_work_while_the_dispatcher_is_stopped(start_system):
    system = start_system(CONFIG)
    monitor = Monitor(Home(system.home), "*")
    monitor.read()
    with system.connect() as app:
        app.send_many(ODD, [b"x"] * 3)
        app.send("orders@far", b"x")
    freeze((dispatcher := system.dispatcher).pid)
    try:
        reading = monitor.read()
        top = json.loads(system.cli("top", "--json", "--interval", "50ms").stdout)
        metrics, doctor = system.cli("metrics").stdout, system.cli("doctor")
    finally:
        dispatcher.resume()
    assert reading.tables["queues"][0].values["in_rate"] > 0
    assert [(x["name"], x["state"], x["backlog"]) for x in top["links"]] == [("far", "down", 1)]
    for width in (80, 200):
        drawn = Screen(width, 24).draw(reading, View()).plain
        assert ODD in drawn and drawn.count("\n") == 23
    depth = next(f for f in text_string_to_metric_families(metrics) if f.name.endswith("_depth"))
    assert ({"queue": ODD}, 3) in [(sample.labels, sample.value) for sample in depth.samples]
    assert doctor.returncode == 1
    assert f"kill -CONT {dispatcher.pid}" in doctor.stdout and "link far: down" in doctor.stdout
    system.kill_dispatcher()
    assert monitor.read().counters.dispatcher_pid == system.dispatcher.pid


@needs_root
@pytest.mark.config(
    "[queue.payroll]\n"
    "[[allow]]\nuser = 'daemon'\nadmin = true\n"
    "[[allow]]\nuser = 'bin'\nsend = ['*']\nrecv = ['*']\n"
)
@pytest.mark.parametrize(
    ("command", "options"),
    [(commands.top, {"interval": "50ms", "json": True}), (commands.metrics, {})],
    ids=["top", "metrics"],
)
def test_only_admins_among_other_users_see_the_counters(system, children, capfd, command, options):
    def report():
        command(home=str(system.home), **options)

    report()  # This also imports all that it needs, which other users may be unable to read.
    assert "payroll" in capfd.readouterr().out
    children.fork(report, user="daemon").result()
    assert "payroll" in capfd.readouterr().out
    with pytest.raises(ipcrt.Denied, match="admin = true"):
        children.fork(report, user="bin").result()
    assert not capfd.readouterr().out


def test_status_shows_apps_while_the_dispatcher_is_stuck(system):
    system.connect("printer")
    wait_until(lambda: "printer" in [app.name for app in system.counters().apps])
    dispatcher = system.dispatcher
    freeze(dispatcher.pid)
    try:
        shown = system.cli("status").stdout
    finally:
        dispatcher.resume()
    assert f"pid {dispatcher.pid}, stopped" in shown
    assert re.search(rf"^printer +{os.getpid()} ", shown, re.MULTILINE)


def test_status_does_without_the_slow_libraries(shared):
    imports = shared.cli("status", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "ipcrt._protocol.counters" in imports
    assert not re.search(r"typer|rich\.console|ipcrt\._daemon", imports)


def test_status_says_when_the_store_has_gone(system):
    assert "has gone" not in system.cli("status").stdout
    (system.home / "data" / "store.db").unlink()
    assert "store.db has gone" in system.cli("status", check=True).stdout
