"""A broker that is full, short of memory or dying, and systems that die."""

import os
import time

import pytest

import ipcrt
from ipcrt._base import processes
from support import PATIENCE, wait_until


def test_full_broker_holds_senders_up_and_drops_nothing(nodes, join, queue, plain):
    nodes[0].control("set_policy", queue, f"^{queue}$", '{"max-length": 5}')
    system = join(settings="size = 40")
    app, sent = system.connect(), []
    with pytest.raises(ipcrt.Timeout):
        while len(sent) < 1000:
            app.send(queue, body := b"%d" % len(sent), timeout=1)
            sent.append(body)
    system.wait_for_log("is full")
    got = []
    for _ in sent:
        with app.recv(queue, timeout=PATIENCE) as job:
            got.append(job.body)
    assert sorted(got) == sorted(sent)
    assert not app.info("ipcrt.dead").depth


def test_consumers_go_on_while_the_broker_blocks_publishers(nodes, join, queue, plain):
    system = join()
    app = system.connect()
    app.send_many(queue, [b"before"] * 20, confirm="arrived")[-1].wait(PATIENCE)
    nodes[0].control("set_vm_memory_high_watermark", "0")
    try:
        receipt = app.send(queue, b"during", confirm="arrived")
        system.wait_for_log("short of memory")
        for _ in range(20):
            app.recv(queue, timeout=PATIENCE).ack()
    finally:
        nodes[0].control("set_vm_memory_high_watermark", "0.4")
    receipt.wait(PATIENCE)
    assert app.recv(queue, timeout=PATIENCE).body == b"during"


@pytest.mark.parametrize("victim", [processes.DISPATCHER, processes.RABBITMQ_GATEWAY])
def test_held_message_comes_again_after_a_crash(join, queue, victim):
    system = join()
    app = system.connect()
    app.send(queue, b"held", confirm="arrived").wait(PATIENCE)
    held = app.recv(queue, timeout=PATIENCE)
    system.process_of(victim).kill()
    wait_until(lambda: system.log.count("receiving: connected") == 2, "a new connection")
    other = system.connect()
    other.send(queue, b"next")
    got = {}
    while len(got) < 2:  # The crash may have undone its removal here, so that it is sent twice.
        job = other.recv(queue, timeout=PATIENCE)
        got[job.body] = job.id
    assert got[b"held"] == held.id and b"next" in got


def leader_of(nodes, queue):
    rows = nodes[0].control("list_queues", "name", "leader", "members").splitlines()
    _, leader, members = next(row for row in rows if row.startswith(f"{queue}\t")).split("\t")
    assert all(node.name in members for node in nodes)
    return next(node for node in nodes if node.name == leader)


def test_no_confirmed_message_is_lost_with_the_leader_and_then_a_system(
    nodes, join, queue, plain, children, tmp_path
):
    urls = [node.url for node in nodes]
    shop, depot = join("shop", urls=urls), join("depot", urls=urls[::-1])
    leader = leader_of(nodes, queue)
    enough = tmp_path / "enough"

    def record(name, text):
        with open(tmp_path / name, "a") as file:
            file.write(text + "\n")

    def recorded(*names):
        return {word for name in names for word in (tmp_path / name).read_text().split()}

    def produce(system, name):
        with ipcrt.connect(home=system.home) as app:
            while not enough.exists():
                for receipt in app.send_many(queue, [os.urandom(500)] * 50, confirm="arrived"):
                    receipt.wait()
                    record(f"{name}-confirmed", receipt.id)
                time.sleep(0.06)

    def work(system, name):
        for job in ipcrt.connect(home=system.home).messages(queue):
            with job:
                time.sleep(0.002)  # slower than the producers, so that the broker has a backlog
                record(f"{name}-done", job.id)

    def wait_for_progress(*names):
        goals = {name: len(recorded(name)) + 300 for name in names}
        for name, goal in goals.items():
            wait_until(lambda n=name, g=goal: len(recorded(n)) >= g, name, timeout=60)

    records = "shop-confirmed", "shop-done", "depot-confirmed", "depot-done"
    for name in records:
        (tmp_path / name).touch()
    producer, _ = (children.fork(role, shop, "shop") for role in (produce, work))
    doomed = [children.fork(role, depot, "depot") for role in (produce, work)]
    wait_for_progress(*records)

    leader.kill()
    try:
        wait_for_progress(*records)
        depot.kill()  # for good: its disk is never read again
        for child in doomed:
            child.kill()
        wait_for_progress("shop-confirmed", "shop-done")
        enough.touch()
        producer.result()
        children.fork(work, shop, "shop")
        confirmed = recorded("shop-confirmed", "depot-confirmed")
        wait_until(lambda: confirmed <= recorded("shop-done", "depot-done"), "the work", timeout=60)
    finally:
        leader.start()
    plain.wait_until_empty()
    assert not shop.connect().info("ipcrt.dead").depth
