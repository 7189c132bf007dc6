"""Containers that share only `run/` with a system, as docs/operations.md describes them."""

import ctypes
import os
import pwd
import shlex
from pathlib import Path

import pytest

import ipcrt
from support import PATIENCE
from support.children import needs_root, output_of
from support.namespaces import contained

_CLONE_NEWUSER = 0x10000000
_PR_SET_DUMPABLE = 4

WORKER = """
    import os, sys, ipcrt
    assert (os.getpid(), os.getuid(), os.listdir(sys.argv[1])) == (1, 1234, ["run"])
    with ipcrt.connect("worker", home=sys.argv[1]) as app:
        for _ in range(2):
            with app.recv("jobs") as job:
                app.send("results", job.body.upper())
            app.flush()
            print("done")
"""

STATUS = "from ipcrt._cli import main; main()"


def sharing_only_run(system, home):
    """A prefix for a container whose `home` has nothing but a read-only `run/`."""
    (home / "run").mkdir()
    bind = shlex.join(["mount", "--bind", "-o", "ro", str(system.home / "run"), str(home / "run")])
    mounts = contained(f"{bind} && mount -t tmpfs tmpfs /dev/shm", "--net", "--ipc")
    return [*mounts, "unshare", "--map-user=1234", "--map-group=1234"]


def become_root_of_a_user_namespace():
    libc, uid = ctypes.CDLL(None), os.getuid()
    libc.prctl(_PR_SET_DUMPABLE, 1)  # After setuid, /proc/self would belong to root.
    if libc.unshare(_CLONE_NEWUSER):
        return False
    Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
    return os.getuid() == 0


@pytest.mark.config("[queue.jobs]\n[queue.results]")
def test_contained_app_works_across_a_restart_of_the_system(system, children, tmp_path):
    worker = children.python(WORKER, tmp_path, prefix=sharing_only_run(system, tmp_path))
    app = system.connect()
    for body in (b"small", b"large" * 2**18):
        app.send("jobs", body)
        assert worker.stdout.readline() == "done\n", worker.stderr.read()
        with app.recv("results", timeout=PATIENCE) as result:
            assert result.body == body.upper()
        app.flush()
        if body == b"small":
            system.restart()
    output_of(worker)


def test_status_works_without_the_counters_segment(shared, children, tmp_path):
    shared.connect("outside")
    prefix = sharing_only_run(shared, tmp_path)
    status = children.python(STATUS, "status", "--home", tmp_path, prefix=prefix)
    assert "outside" in output_of(status)


@needs_root
@pytest.mark.config('[queue.jobs]\n[queue.other]\n[[allow]]\nuser = "nobody"\nsend = ["jobs"]')
def test_root_of_a_user_namespace_has_the_rights_of_its_user_outside(system, children):
    def send():
        if not become_root_of_a_user_namespace():
            return False
        app = system.connect()
        app.send("jobs", b"allowed")
        with pytest.raises(ipcrt.Denied):
            app.send("other", b"")
        return True

    app = system.connect()
    if not children.fork(send, user="nobody").result():
        pytest.skip("only root may make user namespaces here")
    job = app.recv("jobs", timeout=PATIENCE)
    assert job.sender.startswith(f"app-{pwd.getpwnam('nobody').pw_uid}-")


@needs_root
def test_contained_system_takes_unmapped_users_for_nobody(make_system, children):
    system = make_system(prefix=contained("true", "--map-root-user")).start()

    def connect():
        return system.connect().name

    with pytest.raises(ipcrt.Denied):
        children.fork(connect, user="daemon").result()
    system.reload("[[allow]]\nuser = 65534")
    assert children.fork(connect, user="daemon").result().startswith("app-65534-")
    system.kill()
