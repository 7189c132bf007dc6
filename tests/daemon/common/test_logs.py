import fcntl
import json
import os
import sys

from ipcrt._daemon.common import logs
from support import PATIENCE, wait_until
from support.children import popen


def logged(children, statements, **settings):
    start = f"""
        import logging
        from ipcrt._config import LogSettings
        from ipcrt._daemon.common import logs
        logs.setup("tester", LogSettings(**{settings}))
        log = logging.getLogger("ipcrt.test")
    """
    return children.python(start + statements).communicate(timeout=PATIENCE)[1].splitlines()


def test_users_text_stays_on_its_line_and_off_the_terminal(children):
    statements = r"""
        log.debug("too quiet")
        log.warning("app %s", "é\n\x1b[2J\u202e")
    """
    (line,) = logged(children, statements)
    assert line.endswith(r" warning tester: app é\n\x1b[2J\u202e")


def test_json_record_is_one_line_with_its_traceback(children):
    statements = """
        try: 1 / 0
        except Exception: log.exception("failed")
    """
    (record,) = map(json.loads, logged(children, statements, format="json"))
    assert (record["level"], record["process"], record["message"]) == ("error", "tester", "failed")
    assert "ZeroDivisionError" in record["traceback"][-1]


def test_repeats_are_counted_and_hide_nothing_else(children):
    statements = """
        logs.WINDOW_SECONDS = 3600
        for name in ["a"] * 1000 + ["b"]: log.warning("denied %s", name)
        for number in range(1000): log.warning("lost %d", number)
        log.info("something else")
    """
    messages = [line.partition("tester: ")[2] for line in logged(children, statements)]
    assert messages == [
        *["denied a"] * logs.MAX_IDENTICAL,
        "denied b",
        *(f"lost {number}" for number in range(logs.MAX_SIMILAR)),
        "something else",
        f"left out {1000 - logs.MAX_IDENTICAL} more like this: denied a",
        f"left out {1000 - logs.MAX_SIMILAR} more like this: lost 999",
    ]


def test_lines_that_a_stalled_reader_missed_are_counted_once_it_reads_again(children):
    writer = children.python("""
        import logging, sys
        from ipcrt._config import LogSettings
        from ipcrt._daemon.common import logs
        logs.setup("tester", LogSettings())
        logs.MAX_SIMILAR = 1000
        for number in range(1000): logging.warning("%d %s", number, "x" * 4000)
        print("not held up")
        sys.stdin.read()
    """)
    assert writer.stdout.readline() == "not held up\n"
    kept = 0
    while f"tester: {kept} x" in (line := writer.stderr.readline()):
        kept += 1
    assert f"dropped {1000 - kept} lines" in line


def test_a_system_whose_log_nobody_reads_serves_restarts_and_stops(make_system):
    chatty = "head -c 3000000 /dev/zero | tee /dev/stderr; touch finished; exec sleep 60"
    system = make_system(f'[queue.jobs]\ntriggers = [{{ run = ["sh", "-c", "{chatty}"] }}]')
    reader, writer = os.pipe()
    with open(reader, "rb"), open(writer, "wb", buffering=0) as log:
        log.write(bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        command = [sys.executable, "-m", "ipcrt", "serve", "--home", system.home]
        system.process = popen(command, stdout=log, stderr=log)
        assert system.cli("status", "--wait", PATIENCE).returncode == 0
        system.kill_dispatcher()
        system.connect().send("jobs", b"")
        wait_until((system.home / "finished").exists, "the trigger's program to write it all")
        assert system.stop() == 0
