"""Whole programs: they are silent, and leave nothing behind."""

import os
import stat
import textwrap

import psutil
import pytest

from ipcrt._base.home import Home
from ipcrt._protocol.counters import segment_name
from support.children import has_ended
from support.waiting import PATIENCE, wait_until

PROGRAM = """
import multiprocessing, sys, threading, time
import ipcrt

def late(q, main_is_done):
    main_is_done.get()
    time.sleep(0.1)
    q.put("late")
    print(q.get())

def with_its_own_queue(q):
    own = ipcrt.Queue()
    own.put("own")
    q.put(own.get())

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    q, never, main_is_done = ipcrt.Queue(), ipcrt.JoinableQueue(), ipcrt.Queue()
    daemon = context.Process(target=with_its_own_queue, args=(q,), daemon=True)
    daemon.start()
    print(q.get())
    daemon.join()
    context.Process(target=late, args=(q, main_is_done)).start()
    threading.Thread(target=never.get, daemon=True).start()
    del q
    main_is_done.put(True)
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_children_have_the_queue_to_the_end(start_method, children, tmp_path_factory):
    script = tmp_path_factory.mktemp("script") / "program.py"
    script.write_text(textwrap.dedent(PROGRAM))
    folder = tmp_path_factory.mktemp("t")
    launch = (
        "import os, sys; os.execv(sys.executable, [sys.executable, '-X', 'dev', *sys.argv[1:]])"
    )
    program = children.python(launch, script, start_method, env={"TMPDIR": str(folder)})
    output, errors = program.communicate(timeout=PATIENCE)
    assert (sorted(output.split()), errors, program.returncode) == (["late", "own"], "", 0)
    assert not os.listdir(folder)


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_the_creator(killed, children, tmp_path):
    source = """
        import ipcrt, sys
        queues = [ipcrt.Queue(), ipcrt.JoinableQueue()]
        queues[0].put(bytes(1 << 20))
        print("made")
        sys.stdin.readline()
    """
    program = children.python(source, env={"TMPDIR": str(tmp_path)})
    assert program.stdout.readline() == "made\n"
    (home,) = tmp_path.iterdir()
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    segment = f"/dev/shm/{segment_name(Home(home)).lstrip('/')}"
    runtime = psutil.Process(program.pid).children(recursive=True)
    assert len(runtime) == 2 and os.path.exists(segment)
    if killed:
        program.kill()
    assert program.communicate(timeout=PATIENCE) == ("", "")
    wait_until(lambda: all(map(has_ended, runtime)), timeout=PATIENCE if killed else 0)
    assert not home.exists() and not os.path.exists(segment)


def test_a_waiting_worker_learns_that_the_creator_was_killed(children):
    source = """
        import ipcrt, os, sys
        q = ipcrt.Queue()
        if os.fork():
            sys.stdin.readline()
        q.qsize()
        print("waiting")
        try:
            q.get()
        except ipcrt.NoRuntime as error:
            print(error)
    """
    program = children.python(source)
    assert program.stdout.readline() == "waiting\n"
    program.kill()
    assert "the process that made it has ended" in program.stdout.readline()
