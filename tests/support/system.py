"""A real system in a temporary home."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import posix_ipc
import psutil

import ipcrt
from ipcrt._base import processes
from ipcrt._base.home import Home
from ipcrt._protocol import admin, counters
from support.children import has_ended, popen
from support.ports import HeldPort
from support.waiting import PATIENCE, wait_until


class System:
    """A supervisor and its dispatcher, with the apps that a test connected to them.

    `prefix` is a command to run the supervisor under, and `env` adds to its environment.
    """

    def __init__(self, config="", *, home=None, env=None, prefix=()):
        self._ports = contextlib.ExitStack()
        self._folder = Path(tempfile.mkdtemp(prefix="ipcrt-test-"))
        self._folder.chmod(0o755)  # pytest's own folders are closed to other users
        self._log_path = self._folder / "log"
        self._log_path.touch()
        self._env = env or {}
        self._prefix = prefix
        self._apps = []
        self.process = None
        self.home = Path(home or self._folder / "home")
        self.home.mkdir(exist_ok=True)
        self.configure(config)

    @property
    def log(self):
        """All that the system has logged, across restarts."""
        return self._log_path.read_text()

    def wait_for_log(self, *words):
        """Return the first line of the log that has all the words."""

        def line():
            lines = self.log.splitlines()
            return next((line for line in lines if all(word in line for word in words)), None)

        return wait_until(line, f"a log line with {words}")

    def configure(self, config):
        (self.home / "ipcrt.toml").write_text(config)

    def reload(self, config):
        """Put a new configuration in force, or raise `ConfigError`."""
        self.configure(config)
        admin.reload(Home.locate(self.home))

    def counters(self):
        return counters.read(Home.locate(self.home))

    def connect(self, name=None, **options):
        """Connect an app that is closed at the end of the test."""
        self._apps.append(ipcrt.connect(name, home=self.home, **options))
        return self._apps[-1]

    def cli(self, *args, **options):
        """Run `ipcrt ARGS` on this home to its end; output is text unless `text=False`."""
        command = [sys.executable, "-m", "ipcrt", *map(str, args), "--home", str(self.home)]
        defaults = {"capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(command, **defaults | options)

    def launch(self):
        """Start the supervisor without waiting for it to serve."""
        command = [*self._prefix, sys.executable, "-m", processes.SUPERVISOR, "--home", self.home]
        with self._log_path.open("a") as log:
            self.process = popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self._env,
                process_group=0,
            )
        return self.process

    def start(self):
        self.launch()
        wait_until(self._serves, "the system to serve")
        return self

    def _serves(self):
        assert self.process.poll() is None, f"exit code {self.process.returncode}:\n{self.log}"
        try:
            ipcrt.connect(home=self.home).close()
        except ipcrt.NoRuntime:
            return False
        except ipcrt.Denied:
            pass  # a refusal is an answer too
        return True

    def processes(self):
        """The supervisor and all below it, each a `psutil.Process`."""
        supervisor = psutil.Process(self.process.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    def process_of(self, module):
        """The `psutil.Process` that runs a module of `processes`, once there is one."""

        def find():
            with contextlib.suppress(psutil.NoSuchProcess):
                return [each for each in self.processes() if module in each.cmdline()]

        return wait_until(find, f"a process of {module}")[0]

    @property
    def dispatcher(self):
        return self.process_of(processes.DISPATCHER)

    def kill_dispatcher(self):
        """`kill -9` the dispatcher alone, and return once the supervisor's next one serves."""
        dispatcher = self.dispatcher
        dispatcher.kill()
        wait_until(lambda: has_ended(dispatcher), "the dispatcher to die")
        wait_until(self._serves, "a new dispatcher")

    def kill(self):
        """`kill -9` the whole runtime."""
        running = self.processes()
        for process in running:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        wait_until(lambda: all(map(has_ended, running)), "the runtime to die")

    def stop(self):
        """Stop in order, and return the supervisor's exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)

    def restart(self, *, kill=False):
        self.kill() if kill else self.stop()
        self.start()

    def close_apps(self):
        while self._apps:
            with contextlib.suppress(ipcrt.Error):  # MessagesLost, after a test's own restart
                self._apps.pop().close()

    def hold_port(self):
        """A port for it to listen on or to dial, which no other program gets until `close`."""
        return self._ports.enter_context(HeldPort()).number

    def close(self):
        try:
            self.close_apps()
            if self.process:
                self.stop()
        finally:
            if self.process:
                if self.process.poll() is None:
                    self.kill()
                print(self.log)  # pytest shows it if the test failed
            # A killed runtime leaves its counters behind.
            with contextlib.suppress(posix_ipc.ExistentialError, FileNotFoundError):
                posix_ipc.unlink_shared_memory(counters.segment_name(Home(self._folder / "home")))
            self._ports.close()
            shutil.rmtree(self._folder)
