"""A newcomer past a limit is told which, and those already connected carry on."""

import pytest

import ipcrt
from support import needs_root, wait_until
from support.traffic import Bystanders, assert_works, drain, take

MIB = 2**20


def connect_until_refused(system, limit):
    apps = []
    with pytest.raises(ipcrt.Full, match=limit):
        for _ in range(500):
            apps.append(system.connect())
    return apps


@pytest.mark.config("[quota]\nconnections = 5")
def test_connection_quota_is_exact_and_frees_as_apps_go(system):
    with Bystanders(system):
        apps = connect_until_refused(system, "connections")
        assert len(apps) == 3
        apps[0].close()
        assert_works(system.connect())


@pytest.mark.config('[quota]\nmemory = "16MiB"')
def test_memory_quota_refuses_a_newcomer(system):
    apps = connect_until_refused(system, "memory")
    for app in apps:
        assert_works(app)
    apps[0].close()
    assert_works(system.connect())


@pytest.mark.config('[quota]\nmemory = "48MiB"')
def test_memory_quota_bounds_bodies_and_frees_as_they_are_read(system):
    receiver, sender = system.connect(max_bytes="1GiB"), system.connect()
    with pytest.raises((ipcrt.Full, ipcrt.TooLarge), match="memory"):
        sender.send(receiver.name, bytes(49 * MIB))
    for _ in range(3):
        sent = 0
        with pytest.raises(ipcrt.Full, match="memory"):
            while sent <= 48:
                sender.send(receiver.name, bytes(MIB))
                sent += 1
        assert sent > 0
        assert len(drain(receiver)) == sent


@pytest.mark.config('[quota]\nmemory = "16MiB"')
def test_memory_quota_bounds_small_messages_in_an_unlimited_queue(system):
    receiver, sender = system.connect(size="unlimited", max_bytes="1GiB"), system.connect()
    with pytest.raises((ipcrt.Full, ipcrt.Timeout), match="memory"):
        for _ in range(400):
            sender.send_many(receiver.name, [bytes(200)] * 1_000, timeout=1)
    assert take(receiver, 1) == [bytes(200)]


@needs_root
@pytest.mark.config(
    '[quota.user.nobody]\nconnections = 2\n[[allow]]\nuser = "nobody"\nsend = ["*"]'
)
def test_quota_is_counted_for_each_user(system, children):
    def hoard():
        return len(connect_until_refused(system, "nobody"))

    owners = [system.connect() for _ in range(4)]
    for _ in range(2):  # the first hoarder's death gives its quota back
        assert children.fork(hoard, user="nobody").result() == 2
        wait_until(lambda: len(system.counters().apps) == len(owners), "the hoarder to go")


@pytest.mark.parametrize("limit", [150, 151, 152])  # runs out at each step of a connect
def test_descriptor_limit_refuses_only_the_newcomer(start_system, limit):
    system = start_system(prefix=["prlimit", f"--nofile={limit}"])
    with Bystanders(system):
        apps = connect_until_refused(system, "descriptor")
        assert apps
        assert not connect_until_refused(system, "descriptor")
        for app in apps:
            assert_works(app)
        for app in apps:
            app.close()
        assert_works(system.connect())
