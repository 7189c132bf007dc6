"""`ipcrt doctor`."""

import json
import resource
import subprocess
import sys
from contextlib import closing

import pytest

from daemon.store.disks import SmallDisk
from support import PATIENCE
from support.stomp import Gateway, write_certificate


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
