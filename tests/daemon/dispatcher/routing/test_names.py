"""Names that change their meaning under running apps, and the system's own name."""

import pytest

import ipcrt
from support import PATIENCE, Background


def test_an_alias_that_hides_an_app_leaves_it_its_own_queue(system):
    printer = system.connect("printer")
    system.connect().send("printer", b"sent before the alias")
    system.reload('[queue.spool]\n[alias]\nprinter = "spool"')
    assert printer.info().name == "printer"
    assert printer.recv(timeout=0).body == b"sent before the alias"


def test_wait_for_follows_an_alias_that_a_reload_adds(system):
    waiting = Background(system.connect().wait_for, "printer")
    assert waiting.still_running(after=0.1)
    system.reload('[queue.spool]\n[alias]\nprinter = "spool"')
    waiting.result(timeout=PATIENCE)


def test_a_cycle_through_the_name_of_an_earlier_host_is_refused(system):
    system.stop()
    (system.home / "data/system").write_text("earlier\n")
    system.start()
    with pytest.raises(ipcrt.ConfigError, match="cycle"):
        system.reload('[alias]\nloop = "loop@earlier"')


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"a@b\n"])
def test_a_damaged_system_name_stops_the_start_and_names_its_file(system, content):
    system.stop()
    (system.home / "data/system").write_bytes(content)
    assert system.launch().wait(PATIENCE) == 78
    system.wait_for_log("data/system")


@pytest.mark.config("[queue.old]")
def test_a_queue_removed_from_the_file_while_stopped_keeps_its_messages(system):
    system.connect().send("old", b"kept")
    system.stop()
    system.configure("")
    assert system.start().connect().recv("old", timeout=0).body == b"kept"
