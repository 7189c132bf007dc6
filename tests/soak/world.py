"""Three systems in a triangle, their workers, and the faults that are dealt to them.

The hub's processes are never killed, so that a leak there has the whole run to show.
"""

import contextlib
import mmap
import shutil
import time
import traceback
from functools import partial

import psutil

from bench import slow_disk
from daemon.links.network import EVERYONE, Network
from daemon.links.topologies import ANYTHING
from daemon.store.disks import SmallDisk
from soak import workers
from soak.ledger import Ledger
from soak.traffic import QUEUES, SYSTEMS
from support import Child, wait_until

DRAIN_SECONDS = 60
SLOW_DISKS = "depot", "hub"


class World:
    def __init__(self, folder, rng, stack):
        self._folder, self._rng = folder, rng
        self._phase, self._workers, self.disks = mmap.mmap(-1, 1), {}, {}
        self.network = Network()
        for name in SYSTEMS:
            self._add_site(name, stack)
        stack.callback(self.network.close)
        stack.callback(self._kill_workers)
        self.sites = self.network.sites
        for one, other in zip(SYSTEMS, SYSTEMS[1:] + SYSTEMS[:1], strict=True):
            self.network.link(self.sites[one], self.sites[other])
        self.network.start()

    def _add_site(self, name, stack):
        home = self._folder / name
        (home / "data").mkdir(parents=True)
        disk = stack.enter_context(contextlib.closing(SmallDisk(home / "data", "256m")))
        env = slow_disk.environment() if name in SLOW_DISKS else {}
        site = self.network.add(name, home=home, prefix=disk.prefix, env=env)
        shutil.copytree(home / "data", disk.folder, dirs_exist_ok=True)  # its key
        others = [other for other in SYSTEMS if other != name]
        site.settings["route"] = {others[0]: others, others[1]: others[::-1]}
        site.settings["bridge"]["transit"] = [ANYTHING]
        site.settings["queue"], self.disks[name] = QUEUES, disk

    def play_round(self, seconds):
        """Traffic and faults, and then no more of either until every queue is empty."""
        self.ledger, self._phase[0] = Ledger(self._folder / "ledger"), workers.SENDING
        for name in SYSTEMS:
            for work in (*workers.CONSUMERS, workers.listen, *workers.SENDERS):
                self._start(name, work)
        # Some rounds have no crash, and so no excuse for losing a non-persistent message.
        faults, end = self._faults(crashes=self._rng.random() < 0.5), time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(self._rng.uniform(0.05, 0.4))
            fault = self._rng.choice(faults)
            self.ledger.note("fault", fault.func.__name__, args=repr(fault.args))
            fault()
        for phase, leaving in (
            (workers.LISTENING, workers.SENDERS),
            (workers.DRAINING, [workers.listen]),
        ):
            self._phase[0] = phase
            for key in [key for key in self._workers if key[1] in leaving]:
                self._workers.pop(key).result(DRAIN_SECONDS)
            self._wait_until_empty()
        self._kill_workers()
        return self.ledger.read()

    def _start(self, name, work):
        post = workers.Post(
            name, self.sites[name].home, self.ledger, self._phase, self._rng.getrandbits(48)
        )

        def run():
            try:
                work(post)
            except Exception:
                self.ledger.note("failed", why=traceback.format_exc())

        self._workers[name, work] = Child(run)

    def _kill_workers(self):
        while self._workers:
            self._workers.popitem()[1].kill()

    def _wait_until_empty(self):
        """Twice over with nothing arriving, since a message may move between two looks."""
        looks = []

        def is_empty():
            looks.append([q for site in self.sites.values() for q in site.counters().queues])
            time.sleep(0.05)
            return not _busy(looks[-1]) and looks[-2:-1] == looks[-1:]

        try:
            wait_until(is_empty, "every queue to empty", DRAIN_SECONDS)
        except AssertionError as stuck:
            stuck.add_note(f"{_busy(looks[-1])}\n{dict(self.ledger.read()['failed'])}")
            raise

    def _faults(self, crashes):
        mortal = [name for name in SYSTEMS if name != "hub"]
        return [
            *[partial(self._kill_worker), partial(self._pause_worker)] * 5,
            *(partial(self._cut, ends) for ends in self.network.wires),
            *(partial(self._sever, ends) for ends in self.network.wires),
            *(partial(act, name) for act in (self._reload, self._fill_disk) for name in SYSTEMS),
            *(partial(self._pause_runtime, name) for name in SYSTEMS),
            *(partial(self._kill_bridge_manager, name) for name in mortal),
            *(partial(self._crash, name, whole) for name in mortal * crashes for whole in (0, 1)),
        ]

    def _kill_worker(self):
        name, work = key = self._rng.choice(list(self._workers))
        self._workers[key].kill()
        if work is workers.listen:
            self.ledger.note("killed", f"listener@{name}")
        self._start(name, work)

    def _pause_worker(self):
        self._pause(psutil.Process(self._rng.choice(list(self._workers.values())).pid))

    def _pause_runtime(self, name):
        self._pause(self._rng.choice(self.sites[name].processes()))

    def _pause(self, process):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
            self._linger()
            process.resume()

    def _linger(self):
        time.sleep(self._rng.choice([0.02, 0.2, 1]))

    def _cut(self, ends):
        """What enters the wire in its last moments is lost."""
        wire = self.network.wires[ends]
        self._rng.choice([wire.out, wire.back]).silence()
        self._linger()
        wire.cut()
        wire.mend()

    def _sever(self, ends):
        self.network.wires[ends].sever()
        self._linger()
        self.network.wires[ends].mend()

    def _reload(self, name):
        denials = self._rng.choice([[], [{"types": ["secret"]}]])
        self.sites[name].change(allow=EVERYONE, deny=denials)

    def _fill_disk(self, name):
        self.disks[name].fill()
        self._linger()
        self.disks[name].free()

    def _kill_bridge_manager(self, name):
        self.sites[name].kill_bridge_manager()

    def _crash(self, name, whole):
        self.ledger.note("crashed", name)
        self.sites[name].restart(kill=True) if whole else self.sites[name].kill_dispatcher()

    def footprint(self):
        """Of the hub, at rest."""
        processes = self.sites["hub"].processes()
        return {
            "MiB of memory": sum(each.memory_full_info().pss for each in processes) >> 20,
            "descriptors": sum(each.num_fds() for each in processes),
            "MiB of disk": shutil.disk_usage(self.disks["hub"].folder).used >> 20,
        }


def _busy(queues):
    return [queue for queue in queues if queue.depth or queue.unacked or queue.waiting]
