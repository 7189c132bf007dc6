"""The checks of `ipcrt doctor`. They change nothing, and need nothing to be running."""

import os
import resource
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import psutil
from msgspec import Struct

from ipcrt import _config as config
from ipcrt._base import cgroups
from ipcrt._base.home import Home
from ipcrt._cli import listeners
from ipcrt._cli.output import counted, size
from ipcrt._config.brokers import Broker
from ipcrt._config.files import describe_missing, named_files
from ipcrt._config.model import Quota, default_memory_quota
from ipcrt._config.passwords import read_password
from ipcrt._config.stomp import Stomp
from ipcrt._daemon.store import checks
from ipcrt._protocol import counters
from ipcrt.errors import ConfigError, Error, NoRuntime, StoreError

_MIN_DESCRIPTORS = 4096
_MIN_DISK, _AMPLE_DISK, _MIN_SHARED_MEMORY = 16 << 20, 1 << 30, 1 << 20
_MANY_LETTERS, _MANY_LETTER_BYTES = 10_000, 64 << 20
_VOLATILE = "tmpfs", "ramfs", "overlay"
_REMOTE = "nfs", "cifs", "smb", "9p", "ceph", "fuse.", "virtiofs"
Level = Literal["ok", "warning", "problem"]


class Finding(Struct):
    check: str
    level: Level
    found: str
    remedy: str | None = None


def _finding(check: str, found: str, is_bad: object, level: Level, remedy: str) -> Finding:
    return Finding(check, level, found, remedy) if is_bad else Finding(check, "ok", found)


def examine(home: Home) -> Iterator[Finding]:
    settings, now = config.Config(), None
    try:
        settings = config.load(home.config_path)
        yield _configuration(home, settings)
        for file in named_files(settings, home):
            if file.is_missing:
                yield Finding("files", "problem", describe_missing(file), "put it back")
    except ConfigError as error:
        yield Finding("configuration", "problem", str(error), "correct it; `ipcrt check` checks it")
    try:
        now = counters.read(home)
    except Error as error:
        remedy = "start it" if isinstance(error, NoRuntime) else "run this as the system's user"
        yield Finding("system", "warning", str(error), remedy)
    yield _descriptors(now)
    yield _memory(settings.quota, now)
    yield from _permissions(home)
    yield from _storage(home)
    yield _store(home, is_running=now is not None)
    if now:
        yield from _running(now)
        yield from _listeners(home, now)
    else:
        for name in settings.link:
            yield Finding(f"link {name}", "warning", "not tried", "start the system")
    for name, link in settings.link.items():
        if not (link.address or settings.bridge.listen):
            remedy = f"use `ipcrt link add {name}` with --address or --listen"
            yield Finding(f"link {name}", "problem", "it is neither dialled nor awaited", remedy)
    for name in sorted({str(queue.broker) for queue in settings.replicated().values()}):
        yield from _broker(home, name, settings.broker[name])
    if settings.stomp.listen is not None:
        yield from _stomp(home, settings.stomp)


def _listeners(home: Home, now: counters.Counters) -> Iterator[Finding]:
    for each in listeners.read(home, now, listeners.START_SECONDS):
        check, found = f"{each.name} listener", each.describe()
        if each.listening is None:
            yield Finding(check, "warning", found, "run this where the system runs, as its user")
        else:
            remedy = "the log says why; free the port or change `listen`, and run `ipcrt reload`"
            yield _finding(check, found, not each.listening, "problem", remedy)


def _stomp(home: Home, settings: Stomp) -> Iterator[Finding]:
    from ipcrt._daemon.gateways.stomp.credentials import load_certificate

    for name, login in settings.login.items():
        yield _loads(f"stomp login {name}", partial(read_password, home, login.password_file))
    if settings.certificate_file:
        yield _loads("stomp certificate", partial(load_certificate, home, settings))


def _loads(check: str, load: Callable[[], object]) -> Finding:
    try:
        load()
    except ConfigError as error:
        return Finding(check, "problem", str(error), "correct it, and run `ipcrt reload`")
    return Finding(check, "ok", "usable")


def _broker(home: Home, name: str, settings: Broker) -> Iterator[Finding]:
    from ipcrt._daemon.gateways.rabbitmq.cluster import Cluster

    failures = {node: Cluster(home, name, settings).probe(node) for node in settings.nodes}
    level: Level = "problem" if all(failures.values()) else "warning"
    remedy = "check that it runs, and the URL, the login and the certificate"
    for node, failure in failures.items():
        found = f"{node}: {failure or 'logged in'}"
        yield _finding(f"broker {name}", found, failure, level, remedy)


def _configuration(home: Home, settings: config.Config) -> Finding:
    accepted = home.accepted_path
    if os.path.exists(home.socket_path) and os.path.exists(accepted):
        with suppress(ConfigError):
            if config.load(accepted) != settings:
                return Finding("configuration", "warning", "not in force", "run `ipcrt reload`")
    return Finding("configuration", "ok", "valid")


def _descriptors(now: counters.Counters | None) -> Finding:
    limit, used = resource.getrlimit(resource.RLIMIT_NOFILE)[1], 0
    found = f"a system started from here may open {limit:,} files"
    with suppress(psutil.Error):
        if now:
            dispatcher = psutil.Process(now.dispatcher_pid)
            limit, used = dispatcher.rlimit(resource.RLIMIT_NOFILE)[1], dispatcher.num_fds()
            found = f"the dispatcher has {used:,} of its {limit:,} files open"
    is_tight = limit < _MIN_DESCRIPTORS or used > 0.8 * limit
    remedy = "an app needs 3; raise `ulimit -Hn` or LimitNOFILE, and restart"
    return _finding("limits", found, is_tight, "warning", remedy)


def _memory(quota: Quota, now: counters.Counters | None) -> Finding:
    limit = cgroups.memory_limit(now.dispatcher_pid if now else None)
    usual = quota.memory or default_memory_quota(limit)
    largest = max(int(each.memory or usual) for each in (quota, *quota.user.values()))
    found = f"the system may use {size(limit)}, and a user {size(largest)}"
    remedy = "lower `memory` under [quota], or one user can exhaust the system's memory"
    return _finding("memory", found, largest >= limit, "warning", remedy)


def _permissions(home: Home) -> Iterator[Finding]:
    closed = dict.fromkeys((home.path, home.config_path, home.run_path), (0o002, "change", "o-w"))
    faults = []
    for path, (bits, verb, change) in (closed | {home.data_path: (0o077, "open", "700")}).items():
        with suppress(OSError):
            if os.stat(path).st_mode & bits:
                faults.append((f"other users can {verb} {path}", f"chmod {change} {path}"))
    if not os.access(folder := _nearest(home.data_path), os.W_OK | os.X_OK):
        yield Finding("permissions", "warning", f"you cannot write {folder}", "serve as its owner")
    elif not faults:
        yield Finding("permissions", "ok", "the store is private, and the rules are protected")
    yield from (Finding("permissions", "problem", *fault) for fault in faults)


def _nearest(path: str) -> Path:
    """The folder itself, or the one in which it will be made."""
    real = Path(os.path.realpath(path))
    return next(each for each in (real, *real.parents) if os.path.exists(each))


def _storage(home: Home) -> Iterator[Finding]:
    free = shutil.disk_usage(folder := _nearest(home.data_path)).free
    level: Level = "problem" if free < _MIN_DISK else "warning"
    remedy = "make room; persistent sends fail on a full disk"
    yield _finding("disk", f"{size(free)} free in {folder}", free < _AMPLE_DISK, level, remedy)
    kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    kind = next((kinds[each] for each in (folder, *folder.parents) if each in kinds), "unknown")
    is_remote = kind.startswith(_REMOTE)
    why = "its locks and syncs cannot be relied on" if is_remote else "the store may not last"
    is_unfit, remedy = is_remote or kind in _VOLATILE, f"move the home to a local disk; {why}"
    yield _finding("file system", kind, is_unfit, "problem" if is_remote else "warning", remedy)
    free = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0
    found, remedy = f"{size(free)} free in /dev/shm", "enlarge it, or reports need the dispatcher"
    yield _finding("shared memory", found, free < _MIN_SHARED_MEMORY, "warning", remedy)


def _store(home: Home, is_running: bool) -> Finding:
    remedy = "put the store's files back, and start the system again"
    try:
        home.check_store_in_reach()
        os.stat(home.store_path)
        checks.check(home, is_running)
    except StoreError as error:
        return Finding("store", "problem", str(error), remedy)
    except PermissionError:
        return Finding("store", "warning", "not examined", "run this as the system's user")
    except OSError:
        found = f"there is none in {home.data_path}"
        return _finding("store", found, is_running, "problem", remedy)
    return Finding("store", "ok", "in its place, with every confirmed commit")


def _running(now: counters.Counters) -> Iterator[Finding]:
    pid, is_stopped = now.dispatcher_pid, False
    with suppress(psutil.Error):
        is_stopped = psutil.Process(pid).status() == psutil.STATUS_STOPPED
    found = f"the dispatcher of {now.system!r} is {'stopped' if is_stopped else 'running'}"
    yield _finding("system", found, is_stopped, "problem", f"kill -CONT {pid}")
    for queue in now.queues:
        if queue.waiting:
            found = f"holding up {counted(queue.waiting, 'send')}"
            remedy = "read it or enlarge it; `ipcrt queue info` names the limit"
            yield Finding(f"queue {queue.name}", "warning", found, remedy)
        if queue.kind == "dead":
            found = counted(queue.depth, "message")
            yield _finding("dead letters", found, queue.depth, "warning", "see `ipcrt dead ls`")
            if queue.kept >= _MANY_LETTERS or queue.kept_bytes >= _MANY_LETTER_BYTES:
                found = f"{counted(queue.kept, 'letter')} of {size(queue.kept_bytes)} with no bound"
                remedy = "they can fill the disk; use `ipcrt dead retry` or `ipcrt dead drop`"
                yield Finding("stored dead letters", "warning", found, remedy)
    for link in now.links:
        found = f"{link.state}, with {counted(link.backlog, 'message')} waiting"
        found += f": {link.last_error}" if link.last_error else ""
        remedy = "check that it runs, and the address, fingerprints and routes on both sides"
        yield _finding(f"link {link.name}", found, link.state != "up", "problem", remedy)
