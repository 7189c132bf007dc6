"""Disks that misbehave: one that forgets what was not synced, and one that is small."""

import contextlib
import errno
import os
import subprocess
from pathlib import Path

from support.children import popen


class FragileDisk:
    """Steers disk_shim.c, for a system that was started with `env`."""

    def __init__(self, shim, folder):
        folder.mkdir()
        self._folder = folder
        self.env = {"LD_PRELOAD": str(shim), "DISK_SHIM": str(folder)}

    @property
    def syncs(self):
        return (self._folder / "syncs").stat().st_size

    @contextlib.contextmanager
    def syncing(self, mode):
        """Make syncs "stall" or "fail", or turn them "off"."""
        (self._folder / mode).touch()
        try:
            yield
        finally:
            (self._folder / mode).unlink()

    def cut_power(self, system):
        """Kill the system, and leave each of its files as it was at its last sync."""
        system.kill()
        for path in filter(Path.is_file, (system.home / "data").rglob("*")):
            synced = self._folder / str(path.stat().st_ino)
            path.write_bytes(synced.read_bytes() if synced.exists() else b"")


class SmallDisk:
    """A tmpfs over `folder`, seen only by commands run under `prefix`."""

    def __init__(self, folder, size):
        script = 'mount -t tmpfs -o "size=$1,mode=700" tmpfs "$0" && echo mounted && exec cat'
        self._holder = popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder, size],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (answer := self._holder.stdout.readline().strip()) != "mounted":
            self.close()
            raise OSError(answer)
        pid = self._holder.pid
        self.prefix = ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials"]
        self.folder = Path(f"/proc/{pid}/root{folder}")  # as seen from outside
        self._filler = self.folder / "filler"

    def fill(self, leaving=0):
        """Use up all but `leaving` bytes, as some other program might."""
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
        os.truncate(self._filler, self._filler.stat().st_size - leaving)

    def free(self):
        self._filler.unlink()

    def close(self):
        with self._holder:
            self._holder.kill()
