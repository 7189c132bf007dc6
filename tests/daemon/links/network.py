"""Real systems, linked through wires that a test can cut."""

import contextlib
import copy
import shutil

import psutil
import pytest
import tomlkit

import ipcrt
from bench.distance import distant_hosts
from daemon.links.wire import HERE, LOOPBACK, Wire
from ipcrt._base.home import Home
from ipcrt._base.processes import BRIDGE_MANAGER
from ipcrt._daemon.links.bridge.identity import KeyFile
from ipcrt._daemon.store import loss
from ipcrt._protocol import admin, control, counters
from support import PATIENCE, System, wait_until

DEAD = "ipcrt.dead"
EVERYONE = [{"system": "*", "send": ["*"]}]


class Site(System):
    """A system whose configuration is the dict `settings`. It lets other systems send anything."""

    def __init__(self, name, **options):
        super().__init__(**options)
        self.name, self.host = name, HERE
        self.settings = {"system": name, "allow": EVERYONE, "bridge": {}, "link": {}, "route": {}}
        self.write_settings()
        self.fingerprint = KeyFile(Home(self.home)).fingerprint()
        self.port = self.hold_port()

    def launch(self):
        with self.host.entered():
            return super().launch()

    def write_settings(self):
        self.configure(tomlkit.dumps(self.settings))

    def change(self, **settings):
        """Replace these top-level settings, and reload."""
        self.settings |= settings
        self.reload(tomlkit.dumps(self.settings))

    def change_link(self, name, **settings):
        self.settings["link"][name] |= settings
        self.change()

    def set_transit(self, *rules):
        self.change(bridge=self.settings["bridge"] | {"transit": list(rules)})

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def kill_bridge_manager(self):
        def find():
            with contextlib.suppress(psutil.NoSuchProcess):
                return [each for each in self.processes() if BRIDGE_MANAGER in each.cmdline()]

        wait_until(find, "a bridge manager")[0].kill()

    def links(self):
        found = counters.ask(Home(self.home)).links
        return {status.name: status for status in found}

    def link(self, name):
        return self.links()[name]

    def wait_for_link(self, name, state="up"):
        wait_until(lambda: self.link(name).state == state, f"{self.name}: {name} to be {state}")

    def ping(self, name, timeout=PATIENCE):
        return admin.ask(Home(self.home), control.Ping(name, timeout), control.Pong)

    def queue(self, name):
        """The counters of a queue."""
        return next(each for each in self.counters().queues if each.name == name)

    def settle(self, timeout=PATIENCE):
        """Return once every message for another system has had its answer."""

        def settled():
            return not any(each.backlog or each.in_doubt for each in self.links().values())

        wait_until(settled, f"the transmission queues of {self.name} to empty", timeout)

    def dead_letters(self):
        with self.connect() as app:
            return list(app.browse(DEAD))

    def replace_store(self, backup=None):
        """While stopped: remove the store, or put back that of a backup. The key stays."""
        for path in (self.home / "data").glob("store.db*"):
            path.unlink()
        if backup:
            shutil.copy(backup / "data" / "store.db", self.home / "data")
        else:
            loss.accept(Home(self.home))

    def clear(self):
        """Remove the queues that a test left."""
        with self.connect() as app:
            for queue in self.counters().queues:
                if queue.kind == "standing":
                    app.delete(queue.name)


class Network:
    def __init__(self):
        self.sites, self.wires = {}, {}
        self._parts = contextlib.ExitStack()
        self._near = self._far = HERE

    def stretch(self, round_trip, loss):
        """Later links cross between network namespaces. No system may both dial and listen."""
        self._near, self._far = self._parts.enter_context(distant_hosts(round_trip, loss))

    def add(self, name, **options):
        self.sites[name] = self._parts.enter_context(contextlib.closing(Site(name, **options)))
        return self.sites[name]

    def link(self, dialler, listener, **settings):
        """Return the wire between them. `settings` are for the dialler's side of the link."""
        wire = self._parts.enter_context(contextlib.closing(Wire(listener.port, self._far)))
        dialler.host = self._near
        self.wires[dialler.name, listener.name] = wire
        listener.settings["bridge"]["listen"] = f"{LOOPBACK}:{listener.port}"
        listener.settings["link"][dialler.name] = {"fingerprint": dialler.fingerprint}
        ours = {"address": wire.address, "fingerprint": listener.fingerprint}
        dialler.settings["link"][listener.name] = ours | settings
        return wire

    def start(self):
        """Start those that are not running, and return once every link is up."""
        stopped = [site for site in self.sites.values() if not site.is_running]
        for site in stopped:
            site.write_settings()
            site.launch()
        for site in stopped:
            wait_until(site._serves, f"{site.name} to serve")
        for ends in self.wires:
            for here, there in (ends, ends[::-1]):
                self.sites[here].wait_for_link(there)
                self.sites[here].ping(there)
        return self

    def remember(self):
        self._usual = {name: copy.deepcopy(site.settings) for name, site in self.sites.items()}

    def reset(self):
        """Go back to what `remember` saw, with nothing under way."""
        for wire in self.wires.values():
            wire.mend()
        for name, site in self.sites.items():
            site.close_apps()
            changed = site.settings != self._usual[name]
            site.settings = copy.deepcopy(self._usual[name])
            if changed and site.is_running:
                site.change()
        self.start()
        for step in (Site.clear, Site.settle, _purge_dead_letters):
            for site in self.sites.values():
                step(site)

    def close(self):
        self._parts.close()


def _purge_dead_letters(site):
    with site.connect() as app:
        app.purge(DEAD)


def reason_of(receipt):
    """Why a message could not be delivered."""
    with pytest.raises(ipcrt.Undeliverable) as failure:
        receipt.wait(PATIENCE)
    return failure.value.reason


def assert_open(receipt):
    with pytest.raises(ipcrt.Timeout):
        receipt.wait(0.05)


def deliver(app, to, body=b"", **options):
    """Send, and wait for the message to arrive."""
    app.send(to, body, confirm="arrived", timeout=PATIENCE, **options).wait(PATIENCE)


def assert_one_dead_letter(network, origin, receipt, reason):
    """The receipt fails, and the message is the only dead letter anywhere. Returns that."""
    assert reason_of(receipt) == reason
    origin.settle()
    [letter] = wait_until(origin.dead_letters, "a dead letter")
    assert (letter.id, letter.dead.reason) == (receipt.id, reason)
    for site in network.sites.values():
        assert site is origin or not site.is_running or site.dead_letters() == []
    return letter
