"""`ipcrt serve`, `stop`, `backup` and `demo`."""

import json

from support import PATIENCE, Background


def test_serve_status_and_stop(make_system):
    system = make_system('system = "shop"')
    serving = Background(system.cli, "serve")
    try:
        status = json.loads(system.cli("status", "--wait", PATIENCE, "--json").stdout)
    finally:
        stopped = system.cli("stop")
    running = {name for name, pid in status["pids"].items() if pid}
    assert (status["system"], running) == ("shop", {"supervisor", "dispatcher"})
    assert (stopped.returncode, serving.result().returncode) == (0, 0)


def test_backup_can_be_restored(system, make_system, tmp_path):
    app = system.connect()
    app.declare("jobs")
    app.send("jobs", b"saved")
    system.cli("backup", "copy", cwd=tmp_path, check=True)
    restored = make_system(home=tmp_path / "copy")
    assert restored.start().connect().recv("jobs", timeout=PATIENCE).body == b"saved"


def test_demo_shows_an_exchange_a_refusal_and_a_rate(make_system):
    demo = make_system().cli("demo", timeout=60)
    assert (demo.returncode, demo.stderr) == (0, "")
    parts = "printed invoice 17", "[[deny]] number 1", "water the", "messages a second"
    for words in (*parts, "b'5 barrels' from kiosk@demo, by demo -> depot"):
        assert words in demo.stdout
