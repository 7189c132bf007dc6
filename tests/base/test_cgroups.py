"""The default memory quota follows the limit of the system's control group."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ipcrt
from ipcrt._base.cgroups import memory_limit
from support.namespaces import contained

MIB = 2**20
RAM = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
V1, V2 = "cgroup cgroup rw,cpu,memory", "cgroup2 cgroup2 rw,nsdelegate"
V1_UNLIMITED = 9223372036854771712

# The process's line in /proc/PID/cgroup; the mount's kind and root; its files; the limit.
LAYOUTS = {
    "no limit": ("0::/a", V2, "/", {"a/memory.max": "max", "a/memory.high": "max"}, RAM),
    "more than the machine has": ("0::/a", V2, "/", {"a/memory.max": RAM * 2}, RAM),
    "own": ("0::/a", V2, "/", {"a/memory.max": 9 * MIB, "b/memory.max": MIB}, 9 * MIB),
    "throttle": ("0::/a", V2, "/", {"a/memory.max": 9 * MIB, "a/memory.high": MIB}, MIB),
    "slice": ("0::/a/b:c", V2, "/", {"a/memory.max": MIB, "a/b:c/memory.max": 9 * MIB}, MIB),
    "namespace": ("0::/", V2, "/", {"memory.max": MIB}, MIB),
    "moved out of its namespace": ("0::/../b", V2, "/", {"memory.max": MIB}, RAM),
    "namespace with the old mount": (
        "0::/",
        V2,
        "/../..",
        {"a/memory.max": 9 * MIB, "a/b/cgroup.procs": 77, "a/c/memory.max": MIB},
        9 * MIB,
    ),
    "v1 with none": ("4:cpu,memory:/", V1, "/", {"memory.limit_in_bytes": V1_UNLIMITED}, RAM),
    "v1 container": (
        "4:cpu,memory:/docker/1f/job",
        V1,
        "/docker/1f",
        {"memory.limit_in_bytes": 9 * MIB, "job/memory.limit_in_bytes": MIB},
        MIB,
    ),
    "v1 hidden ancestor": (
        "4:cpu,memory:/",
        V1,
        "/",
        {"memory.stat": f"rss 1\nhierarchical_memory_limit {MIB}\nhierarchical_memsw_limit 7"},
        MIB,
    ),
    "another controller": ("3:pids:/", "cgroup cgroup rw,pids", "/", {"memory.max": MIB}, RAM),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_limit_is_the_least_that_applies(tmp_path, layout):
    membership, kind, root, files, expected = LAYOUTS[layout]
    mount = f"{tmp_path}/c\\040groups"
    files = {f"c groups/{name}": text for name, text in files.items()} | {
        "77/cgroup": f"9:name=systemd:/other\n{membership}",
        "self/mountinfo": f"1 0 8:1 / / rw - ext4  rw\n2 1 0:3 {root} {mount} rw shared:4 - {kind}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory_limit(77, proc=tmp_path) == expected


def test_machine_without_control_groups_gives_its_memory(tmp_path):
    assert memory_limit(proc=tmp_path) == RAM


def seemingly_limited(size):
    """A command prefix, under which a tmpfs with a limit stands in for each cgroup mount."""
    mounts = re.findall(r"^\S+ (\S+) cgroup2? ", Path("/proc/mounts").read_text(), re.MULTILINE)
    if not mounts:
        pytest.skip("no control groups are mounted")
    steps = (f"mount -t tmpfs none {each} && echo {size} > {each}/memory.max" for each in mounts)
    return contained(" && ".join(steps))


def test_default_quota_is_half_the_limit_and_doctor_says_so(make_system):
    prefix = seemingly_limited(64 * MIB)
    system = make_system(prefix=prefix).start()
    try:
        with pytest.raises(ipcrt.Full, match=f"quota of memory, which is {32 * MIB:,}"):
            for _ in range(32):
                system.connect()
    finally:
        system.close_apps()
        system.kill()

    def finding(config):
        system.configure(config)
        doctor = [*prefix, sys.executable, "-m", "ipcrt", "doctor", "--json", "--home", system.home]
        findings = json.loads(subprocess.run(doctor, stdout=subprocess.PIPE).stdout)
        return next(
            (each["level"], each["found"]) for each in findings if each["check"] == "memory"
        )

    assert finding("") == ("ok", "the system may use 64.0 MiB, and a user 32.0 MiB")
    assert finding("[quota.user.0]\nmemory = '1GiB'")[0] == "warning"
