"""Kills a writer of the store before each of its changes to a file in turn.

`python kill_points.py STEPS HOME FOLDER`, under kill_shim.c, leaves in FOLDER a copy of HOME for
each kill, and one more in which the steps finished. It forks, since a start for each would be slow.
"""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ipcrt._base.home import Home
from ipcrt._daemon.store import checks, tables
from ipcrt._daemon.store.commits import Commits


def start_and_stop(home, begin_counting):
    with checks.open_whole(home, starting=True):
        begin_counting()
    Commits(home).close()


def checkpoint(home, begin_counting):
    """The commit changes pages on both sides of the stamp's."""
    commits = Commits(home)
    commits.execute("BEGIN")
    for number in range(3):
        commits.execute(*tables.put_state(f"added {number}", bytes([number]) * 3000))
    commits.commit()
    begin_counting()
    commits.checkpoint("TRUNCATE")


def homes_after_kills(steps, home, folder):
    folder.mkdir()
    shim, source = folder / "kill_shim.so", Path(__file__).with_name("kill_shim.c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
    command = [sys.executable, "-P", __file__, steps.__name__, home, folder]
    subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(shim)}, check=True)
    return [Home(each) for each in sorted(folder.glob("home-*"))]


def rows(home):
    """All that a start would find, but for the stamp."""
    with checks.open_whole(home, starting=True) as stored:
        tables = "queues", "manifests", "pieces", "keys", "state"
        return {table: stored.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def _main(steps, original, folder):
    for fatal in itertools.count(1):
        home = shutil.copytree(original, Path(folder, f"home-{fatal:03}"))
        if not (child := os.fork()):
            globals()[steps](Home(home), lambda n=fatal: os.putenv("KILL_AT", str(n)))
            os._exit(0)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) >= 0:
            sys.exit(status)


if __name__ == "__main__":
    _main(*sys.argv[1:])
