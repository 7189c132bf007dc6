"""`top`, `metrics` and `doctor`."""

import json
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

import ipcrt
from daemon.store.disks import SmallDisk
from ipcrt._base.home import Home
from ipcrt._cli import system as commands
from ipcrt._cli.top.activity import Watch
from ipcrt._cli.top.screen import Screen, View
from ipcrt._daemon.metrics.endpoint import MAX_CLIENTS
from support import PATIENCE, needs_root, wait_until
from support.children import freeze
from support.stomp import Gateway, write_certificate

ODD = '[red]"注文\\'
CONFIG = f"[queue.'{ODD}']\n[link.far]\nfingerprint = 'sha256:{'a' * 64}'\n"


def test_reports_work_while_the_dispatcher_is_stopped(start_system):
    system = start_system(CONFIG)
    watch = Watch(Home(system.home), "*")
    watch.read()
    with system.connect() as app:
        app.send_many(ODD, [b"x"] * 3)
        app.send("orders@far", b"x")
    freeze((dispatcher := system.dispatcher).pid)
    try:
        reading = watch.read()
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
    assert watch.read().counters.dispatcher_pid == system.dispatcher.pid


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


def test_doctor_needs_nothing_running(make_system):
    system = make_system()
    assert system.cli("doctor").returncode == 0
    system.configure("[metrics]\nlisen = 1")
    (system.home / "ipcrt.toml").chmod(0o666)
    findings = json.loads(system.cli("doctor", "--json").stdout)
    problems = {each["check"]: each["found"] for each in findings if each["level"] == "problem"}
    assert problems.keys() == {"configuration", "permissions"}
    assert "did you mean 'listen'?" in problems["configuration"]


def diagnose(system, prefix=()):
    """The findings of `doctor` that are not "ok", by check."""
    command = [*prefix, sys.executable, "-m", "ipcrt", "doctor", "--json", "--home", system.home]
    report = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    findings = {each["check"]: each for each in json.loads(report.stdout) if each["level"] != "ok"}
    assert report.returncode == any(each["level"] == "problem" for each in findings.values())
    return findings


def test_doctor_names_the_stomp_files_that_cannot_be_used(make_system):
    system = make_system()
    tls = 'certificate_file = "cert.pem"\nkey_file = "key.pem"'
    system.configure(Gateway(system).config(stomp=tls, logins=("ann", "bob", "eve")))
    write_certificate(system.home)
    (system.home / "eve.txt").write_text("two\nsecret lines\n")
    findings = diagnose(system)
    assert {check for check in findings if "stomp" in check} == {
        "stomp login bob",
        "stomp login eve",
    }
    assert "bob.txt cannot be read" in findings["stomp login bob"]["found"]
    assert "eve.txt must hold one line" in findings["stomp login eve"]["found"]
    assert "secret" not in str(findings)
    (system.home / "key.pem").write_text("not a key")
    assert "key.pem must be" in diagnose(system)["stomp certificate"]["found"]


def test_doctor_warns_of_few_descriptors(system):
    system.dispatcher.rlimit(resource.RLIMIT_NOFILE, (1000, 1000))
    running = diagnose(system)["limits"]
    assert running["level"] == "warning" and "of its 1,000 files" in running["found"]
    system.stop()
    stopped = diagnose(system, ["sh", "-c", 'ulimit -n 500 && exec "$@"', "sh"])["limits"]
    assert stopped["level"] == "warning" and "may open 500 files" in stopped["found"]


def test_doctor_warns_of_a_low_disk(make_system):
    system = make_system()
    (data := system.home / "data").mkdir(0o700)
    try:
        disk = SmallDisk(data, "32m")
    except OSError as error:
        pytest.skip(f"a small disk cannot be mounted here: {error}")
    with closing(disk):
        findings = diagnose(system, disk.prefix)
        assert (findings["disk"]["level"], findings["file system"]["found"]) == ("warning", "tmpfs")
        disk.fill(leaving=1 << 20)
        assert diagnose(system, disk.prefix)["disk"]["level"] == "problem"


def test_endpoint_wants_its_token_outlasts_idlers_and_follows_reloads(system):
    def get(token=""):
        with closing(HTTPConnection(*place, timeout=PATIENCE)) as http:
            http.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
            return (response := http.getresponse()).status, b"ipcrt_apps" in response.read()

    with ExitStack() as stack:
        place = "127.0.0.1", system.hold_port()
        system.reload(config := f"[metrics]\nlisten = '127.0.0.1:{place[1]}'\n")
        system.wait_for_log("metrics: listening")
        for _ in range(MAX_CLIENTS * 2):
            stack.enter_context(socket.create_connection(place))
        assert get() == get("wrong") == (401, False)
        assert get((system.home / "data" / "metrics-token").read_text()) == (200, True)
        system.reload(config + "public = true")
        wait_until(lambda: get() == (200, True))
    system.reload("")
    wait_until(lambda: len(system.processes()) == 2)
    assert "Traceback" not in system.log
