"""Random conversations with the real runtime, compared step by step with model.py.

The runs are seeded. For a longer search, set IPCRT_MODEL_RUNS and IPCRT_MODEL_SEED.
"""

import itertools
import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from daemon.dispatcher.queues.model import Item, Pool, without
from daemon.dispatcher.queues.puppet import Puppet
from ipcrt import Limit, Match
from support import wait_until

DROPS = ["drop_oldest", "drop_newest"]
STRATEGIES = [*DROPS, "block", "block", "reject"]
ANSWERS = {"store": None, "reject": "Full", "wait": "Timeout", "hand over": "Timeout"}

senders, types = st.sampled_from("AABCD"), st.sampled_from("xxyz")
picks = st.integers(0, 11)
drafts = st.tuples(senders, types, st.sampled_from([4, 4, 4, 0, 9]), st.sampled_from([8, 40, 300]))
matches = st.builds(Match, sender=st.none() | senders, type=st.none() | types)
scopes = st.sampled_from(
    [("*", None), (None, "*"), ("A", None), (None, "x"), ("*", "*"), ("A", "x"), ("B", None)]
)


@st.composite
def limits(draw, scope):
    maximum = draw(st.sampled_from([1, 2, 1, 2, 3, 3, 0]))
    strategy = draw(st.sampled_from([*STRATEGIES, None])) if maximum else "block"
    victim = draw(st.sampled_from([None, None, "x", "y"])) if strategy in DROPS else None
    return Limit(
        sender=scope[0], type=scope[1], max=maximum, when_full=strategy, victim_type=victim
    )


@st.composite
def queue_settings(draw):
    return {
        "size": draw(st.sampled_from([4, 2, 6, 100])),
        "max_bytes": draw(st.sampled_from([10_000, 10_000, 100, 400])),
        "when_full": draw(st.sampled_from(STRATEGIES)),
        "limits": [
            draw(limits(scope)) for scope in draw(st.lists(scopes, max_size=4, unique=True))
        ],
    }


def fits(match, item):
    return match.sender in (None, item.sender) and match.type in (None, item.type)


def pick_from(items, pick):
    return items[pick % len(items)]


class Conversation(RuleBasedStateMachine):
    def __init__(self, system, standing):
        super().__init__()
        self.system, self.standing = system, standing
        self.numbers = itertools.count()
        self.puppets = {}
        self.blocked = {}  # sender -> its item, waiting for a place or for a recv
        self.holders = {}  # unacked item -> its consumer
        self.app = None

    @initialize(chosen=queue_settings())
    def open_queue(self, chosen):
        self.model = Pool(chosen)
        if self.standing:
            self.app = self.system.connect()
            self.app.declare("pool", persistent=False, max_deliveries=1000, **chosen)
        else:
            self.app = self.system.connect("pool", **chosen)

    def teardown(self):
        for puppet in self.puppets.values():
            puppet.kill()
        if self.app and self.standing:
            self.app.delete("pool")
        self.system.close_apps()

    def puppet(self, name):
        if name not in self.puppets:
            self.puppets[name] = Puppet(self.system.home, name)
        return self.puppets[name]

    def browse(self):
        return {int(message.body): message.id for message in self.app.browse("pool")}

    def waiting(self):
        """The senders waiting for a place, as opposed to a receiver."""
        handing_over = [item.sender for item in self.blocked.values() if item.synchronous]
        return without([each.sender for each in self.app.info("pool").waiting], handing_over)

    def release_waiters(self):
        while released := self.model.release_waiter():
            item, outcome = released
            del self.blocked[item.sender]
            assert self.puppets[item.sender].answer() == ANSWERS[outcome]

    def send(self, draft, timeout):
        item = Item(next(self.numbers), *draft)
        if item.sender in self.blocked:
            return
        puppet, outcome = self.puppet(item.sender), self.model.outcome(item)
        body = b"%*d" % (item.size, item.number)
        puppet.begin("send", body, type=item.type, priority=item.priority, timeout=timeout)
        if timeout is None and outcome == "wait":
            self.blocked[item.sender] = item
            self.model.waiters.append(item)
            wait_until(lambda: item.sender in self.waiting() or puppet.has_answered())
        elif timeout is None and outcome == "hand over":
            self.blocked[item.sender] = item
            self.model.admit(item)
            wait_until(lambda: item.number in self.browse() or puppet.has_answered())
        else:
            assert puppet.answer() == ANSWERS[outcome]
            if outcome == "store":
                self.model.admit(item)
                self.release_waiters()

    @rule(burst=st.lists(drafts, min_size=1, max_size=4))
    def send_without_timeout(self, burst):
        for draft in burst:
            self.send(draft, timeout=None)

    @rule(burst=st.lists(drafts, min_size=1, max_size=4), timeout=st.sampled_from([0, 0.002]))
    def send_with_timeout(self, burst, timeout):
        for draft in burst:
            self.send(draft, timeout)

    def receive(self, consumer, wanted, **selectors):
        item = self.model.take(wanted)
        expected = (item.number, item.deliveries) if item else "Timeout"
        if self.standing:
            assert self.puppet(consumer).do("recv", **selectors) == expected
        else:
            taken = itertools.islice(self.app.messages(timeout=0, **selectors), 1)
            assert next(((int(m.body), m.deliveries) for m in taken), "Timeout") == expected
        if item and item.synchronous:
            assert self.puppets[self.blocked.pop(item.sender).sender].answer() is None
            if self.standing:
                self.puppet(consumer).do("ack", item.number)
        elif item and self.standing:
            self.model.unacked.append(item)
            self.holders[item] = consumer
        self.release_waiters()

    @rule(consumer=st.sampled_from("PQ"), match=matches)
    def take(self, consumer, match):
        self.receive(consumer, lambda e: fits(match, e), sender=match.sender, type=match.type)

    @rule(consumer=st.sampled_from("PQ"), options=st.lists(matches, min_size=1, max_size=3))
    def take_any_of(self, consumer, options):
        self.receive(consumer, lambda e: any(fits(m, e) for m in options), any_of=options)

    @precondition(lambda self: self.model.stored)
    @rule(consumer=st.sampled_from("PQ"), pick=picks)
    def take_by_id(self, consumer, pick):
        item = pick_from(self.model.stored, pick)
        self.receive(consumer, lambda each: each is item, id=self.browse()[item.number])

    @precondition(lambda self: self.holders)
    @rule(pick=picks, action=st.sampled_from(["ack", "nack"]))
    def ack_or_nack(self, pick, action):
        item = pick_from(self.model.unacked, pick)
        assert self.puppets[self.holders.pop(item)].do(action, item.number) is None
        self.model.unacked.remove(item) if action == "ack" else self.model.give_back(item)
        self.release_waiters()

    @precondition(lambda self: self.blocked or self.holders)
    @rule(pick=picks, orderly=st.booleans())
    def end_an_app(self, pick, orderly):
        name = pick_from(sorted(self.puppets), pick)
        puppet, withdrawn = self.puppets.pop(name), self.blocked.pop(name, None)
        orderly = orderly and not withdrawn
        if orderly:
            puppet.do("close")
        puppet.kill()
        wait_until(lambda: name not in self.app.queues(), f"{name} to go")
        self.model.waiters = without(self.model.waiters, [withdrawn])
        self.model.stored = without(self.model.stored, [withdrawn])
        for item in [item for item, holder in self.holders.items() if holder == name]:
            del self.holders[item]
            self.model.give_back(item)
            item.deliveries -= orderly
        self.release_waiters()

    @precondition(lambda self: self.model.stored)
    @rule(chosen=queue_settings())
    def alter(self, chosen):
        # What becomes of a send in progress that starts or stops being synchronous is left open.
        if any(e.synchronous or Pool(chosen).is_synchronous(e) for e in self.blocked.values()):
            return
        self.app.alter("pool", **chosen)
        self.model.settings = chosen
        self.release_waiters()

    @invariant()
    def runtime_and_model_agree(self):
        assert list(self.browse()) == [item.number for item in self.model.in_delivery_order()]
        assert self.waiting() == [item.sender for item in self.model.waiters]
        info = self.app.info("pool")
        assert (info.unacked, info.dropped) == (len(self.model.unacked), self.model.dropped)
        assert not any(self.puppets[name].has_answered() for name in self.blocked)


@pytest.mark.parametrize("standing", [False, True], ids=["own", "standing"])
def test_the_runtime_behaves_like_the_model(tidy, standing):
    run_state_machine_as_test(
        seed(int(os.environ.get("IPCRT_MODEL_SEED", 1)))(lambda: Conversation(tidy, standing)),
        settings=settings(
            max_examples=int(os.environ.get("IPCRT_MODEL_RUNS", 40)),
            stateful_step_count=40,
            deadline=None,
            database=None,
            phases=[Phase.generate],  # shrinking a wait that never ends would take hours
            suppress_health_check=list(HealthCheck),
        ),
    )
