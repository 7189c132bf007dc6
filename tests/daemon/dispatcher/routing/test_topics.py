"""Publishing and subscribing."""

import collections
import contextlib
import itertools
import pwd
import re
import threading

import pytest

import ipcrt
from ipcrt import _config as config
from ipcrt._base import names
from ipcrt._config.policy import Policy, Who
from support import PATIENCE, Background, wait_until
from support.traffic import assert_empty, drain, mixed, noise, take, wait_for_blocked


@pytest.fixture
def publisher(shared):
    return shared.connect("publisher")


def subscriber(system, *patterns, name=None, **settings):
    app = system.connect(name, **settings)
    for pattern in patterns:
        app.subscribe(pattern)
    return app


def fits(pattern, text):
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text))


def words(letters, longest):
    lengths = range(1, longest + 1)
    return ["".join(word) for n in lengths for word in itertools.product(letters, repeat=n)]


def test_patterns_overlap_when_some_text_fits_both(rng):
    texts = words("ab", 8)
    patterns = rng.sample(words("ab*", 4), 50)
    fitting = {each: {text for text in texts if fits(each, text)} for each in patterns}
    for one, other in itertools.product(patterns, repeat=2):
        assert names.overlap(one, other) == bool(fitting[one] & fitting[other]), (one, other)


def test_subscriptions_agree_with_a_model(shared, rng):
    publishers = [shared.connect(), shared.connect()]
    topics, patterns = words("ab", 2), words("ab*", 2)
    model = {shared.connect(): (set(), []) for _ in range(4)}
    for number in range(1200):
        app = rng.choice(list(model))
        subscribed, due = model[app]
        action = rng.random()
        if action < 0.1:
            app.subscribe(pattern := rng.choice(patterns))
            subscribed.add(pattern)
        elif action < 0.3:
            app.unsubscribe(pattern := rng.choice(patterns))
            subscribed.discard(pattern)
        elif action < 0.32:
            app.close()
            del model[app]
            model[shared.connect()] = set(), []
        elif action < 0.4:
            assert [(each.topic, each.body) for each in app.messages(timeout=0)] == due
            due.clear()
        elif action < 0.43:
            publishers[0].flush()
            publishers.reverse()
        else:
            publishers[0].publish(topic := rng.choice(topics), body := mixed(number))
            for subscribed, due in model.values():
                if any(fits(pattern, topic) for pattern in subscribed):
                    due.append((topic, body))


def test_publication_carries_its_topic_and_options(shared, publisher):
    one, other = subscriber(shared, "news.*", name="one"), subscriber(shared, "*")
    publisher.publish("news.eu", "hello", type="flash", headers={"n": 1}, priority=9)
    message = one.recv(timeout=0)
    assert (message.topic, message.sender, message.to) == ("news.eu", "publisher", "one")
    assert (message.type, message.headers, message.priority) == ("flash", {"n": 1}, 9)
    assert other.recv(timeout=0).id == message.id
    publisher.send("one", b"direct")
    assert one.recv(timeout=0).topic is None


def test_topics_and_queues_do_not_share_names(publisher, worker):
    publisher.send("worker", b"sent")
    publisher.publish("worker", b"published")
    assert drain(worker) == [b"sent"]


@pytest.mark.parametrize("options", [{}, {"persistent": True}, {"key": "k"}])
def test_nobody_need_subscribe(shared, publisher, options):
    for number in range(40):
        publisher.publish("void", mixed(number), timeout=PATIENCE, **options)
    late = subscriber(shared, "void")
    publisher.publish("void", b"heard", **options)
    assert drain(late) == [b"heard"]


def test_bad_topics_are_refused(publisher):
    for topic in ("", "a*", "a@b", "ipcrt.news", "x" * 201):
        with pytest.raises(ValueError, match="topic"):
            publisher.publish(topic, b"")
    for call in (publisher.subscribe, publisher.unsubscribe):
        with pytest.raises(ValueError, match="@"):
            call("a@b")
        with pytest.raises(TypeError):
            call(None)
    with pytest.raises(ValueError, match="persistent"):
        publisher.publish("news", b"", key="k", persistent=False)


def test_full_subscriber_holds_up_all_and_a_dropping_one_nobody(shared, publisher):
    slow, roomy = subscriber(shared, "t", size=2), subscriber(shared, "t")
    latest = subscriber(shared, "t", size=1, when_full="drop_oldest")
    publisher.publish("t", b"1"), publisher.publish("t", b"2")
    with pytest.raises(ipcrt.Timeout, match="a subscriber to 't' .* its size"):
        publisher.publish("t", b"never", timeout=0.01)
    publishing = Background(publisher.publish, "t", b"3")
    wait_for_blocked(publisher, slow.name)
    assert drain(roomy) == [b"1", b"2"]
    assert take(slow, 3) == [b"1", b"2", b"3"]
    publishing.result()
    assert (drain(roomy), drain(latest), latest.info().dropped) == ([b"3"], [b"3"], 2)


def test_blocked_publisher_does_not_hold_up_other_senders(shared, publisher, worker):
    slow, roomy = subscriber(shared, "t", size=1), subscriber(shared, "t", "u")
    publisher.publish("t", b"1")
    publishing = Background(publisher.publish, "t", b"2")
    wait_for_blocked(publisher, slow.name)
    worker.send(roomy.name, b"sent", timeout=2), worker.publish("u", b"published", timeout=2)
    assert drain(roomy) == [b"1", b"sent", b"published"]
    slow.recv(), publishing.result()


def test_publishers_share_small_pools_and_keep_their_order(shared, rng):
    apps = [subscriber(shared, *topics, size=rng.randint(1, 4)) for topics in ("ab", "bc", "ac")]

    def publish(app, topic):
        for number in range(300):
            app.publish(topic, mixed(number))

    def receive(app):
        heard = collections.defaultdict(list)
        for message in itertools.islice(app.messages(), 600):
            heard[message.topic].append(message.body)
        return list(heard.values())

    for topic in "abc":
        Background(publish, shared.connect(), topic)
    for receiving in [Background(receive, app) for app in apps]:
        assert receiving.result() == [list(map(mixed, range(300)))] * 2


def test_rejecting_subscriber_refuses_for_all(shared, publisher):
    other = subscriber(shared, "t")
    subscriber(shared, "t", size=1, when_full="reject")
    publisher.publish("t", b"1")
    with pytest.raises(ipcrt.Full):
        publisher.publish("t", b"2")
    assert drain(other) == [b"1"]


@pytest.mark.parametrize("leave", [ipcrt.App.close, lambda app: app.unsubscribe("t")])
def test_blocked_publisher_goes_on_when_the_subscriber_leaves(shared, publisher, leave):
    slow, other = subscriber(shared, "t", size=1), subscriber(shared, "t")
    publisher.publish("t", b"1")
    publishing = Background(publisher.publish, "t", noise(100_000))
    wait_for_blocked(publisher, slow.name)
    leave(slow)
    publishing.result()
    assert drain(other) == [b"1", noise(100_000)]


def test_stream_is_whole_while_subscribers_come_and_go(shared, publisher, rng):
    steady, finished = subscriber(shared, "t", size=50), threading.Event()

    def publish():
        for number in itertools.count():
            publisher.publish("t", mixed(number), type="end" if finished.is_set() else None)
            if finished.is_set() and not receiving.still_running():
                return

    def receive():
        for number, message in enumerate(steady.messages()):
            assert message.body == mixed(number)
            if message.type == "end":
                return steady.close()

    receiving = Background(receive)
    publishing = Background(publish)
    try:
        for _ in range(25):
            with subscriber(shared, "*", size=rng.choice([1, 1000])) as visitor:
                bodies = take(visitor, rng.randrange(1, 30))
            first = int.from_bytes(bodies[0][:8], "little")
            assert bodies == [mixed(first + each) for each in range(len(bodies))]
    finally:
        finished.set()
    receiving.result(), publishing.result()


def test_large_body_is_stored_once(shared, publisher):
    apps = [subscriber(shared, "t") for _ in range(3)]
    publisher.publish("t", body := noise(1 << 20))
    views = [app.recv(timeout=0).view for app in apps]
    assert views == [body] * 3
    [arena] = publisher._reconnector.connection.route_cache._arenas.values()
    assert [list(app._reconnector.connection.mappings) for app in apps] == [[arena.number]] * 3


def test_queue_with_a_limit_of_zero_cannot_subscribe(shared, worker):
    for settings in {"size": 0}, {"limits": [ipcrt.Limit(max=0, type="x")]}:
        with pytest.raises(ValueError, match="limit of 0"):
            subscriber(shared, "t", **settings)
        with pytest.raises(ValueError, match="limit of 0"):
            worker.declare("never", topics=["t"], **settings)
    worker.subscribe("t")
    with pytest.raises(ValueError, match="limit of 0"):
        worker.alter("worker", size=0)


def test_each_subscriber_decides_on_persistence(shared, publisher, declare):
    durable, fleeting = declare(topics=["t"]), declare(topics=["t"], persistent=False)
    own = subscriber(shared, "t")
    for asked, kept in (None, [1, 0, 0]), (True, [1, 1, 0]), (False, [0, 0, 0]):
        publisher.publish("t", b"", persistent=asked)
        assert [own.recv(each, timeout=0).persistent for each in (durable, fleeting, None)] == kept


def test_key_holds_for_each_durable_subscriber_and_topic(shared, publisher, declare):
    early = declare(topics=["t", "u"])
    publisher.publish("t", b"first", key="k")
    late, own = declare(topics=["t"]), subscriber(shared, "t")
    publisher.publish("t", b"repeat", key="k")
    publisher.publish("u", b"other topic", key="k")
    assert drain(own, early) == [b"first", b"other topic"]
    assert drain(own, late) == drain(own) == [b"repeat"]


def test_standing_queue_subscribes_by_its_settings_alone(shared, publisher, declare):
    reader = shared.connect(queue := declare(topics=["a"]))
    with pytest.raises(ipcrt.Conflict, match="topics"):
        reader.subscribe("b")
    for topics in (["b"], None, ["*"]):
        reader.alter(queue, topics=topics)
        publisher.publish("a", b"a"), publisher.publish("b", b"b")
    assert drain(reader) == [b"b", b"a", b"b"]
    reader.delete(queue)
    publisher.publish("a", b"to nobody")


@pytest.mark.config('[queue.filed]\ntopics = ["orders.*"]')
def test_subscriptions_survive_a_restart(system):
    publisher, app = system.connect(), subscriber(system, "orders.*", "dropped")
    app.unsubscribe("dropped")
    app.declare("declared", topics=["orders.new"])
    publisher.publish("orders.new", before := noise(100_000))
    system.restart(kill=True)
    app.info()
    publisher.publish("dropped", b"unwanted")
    publisher.publish("orders.new", b"after")
    assert drain(app, "filed") == drain(app, "declared") == [before, b"after"]
    assert drain(app) == [b"after"]


@pytest.mark.parametrize("follow", ["subscribe", "watch"])
def test_app_is_told_once_that_a_restart_may_have_cost_it_news(system, caplog, follow):
    busy, leaver, bystander = (system.connect(name) for name in ("busy", "leaver", "bystander"))
    for app in (busy, leaver):
        getattr(app, follow)("orders*")
    busy.flush()
    system.kill_dispatcher()
    system.connect("orders").publish("orders.new", b"missed")
    for app in (busy, leaver, bystander):
        assert drain(app) == []
    assert ["'busy' may have missed" in line for line in caplog.messages] == [True, False]
    with pytest.raises(ipcrt.MessagesLost, match="may have missed publications"):
        busy.flush()
    busy.flush()
    bystander.flush()
    leaver.close()


@pytest.mark.config('[alias]\naudit = { to = "log", topics = ["orders.*"] }')
def test_alias_subscribes_for_its_target(system):
    publisher = system.connect()
    publisher.publish("orders.new", b"before it connected")
    log = system.connect("log")
    publisher.publish("orders.new", b"by the alias")
    log.subscribe("orders.*")
    publisher.publish("orders.new", b"once")
    publisher.send("audit", b"sent")
    assert drain(log) == [b"by the alias", b"once", b"sent"]
    log.unsubscribe("orders.*")
    system.reload('[alias]\naudit = "log"')
    publisher.publish("orders.new", b"to nobody")
    assert_empty(log)


@pytest.mark.config('[alias]\naudit = { to = "log", topics = ["t"] }')
def test_alias_cannot_subscribe_a_queue_with_a_limit_of_zero(system):
    publisher, other = system.connect(), subscriber(system, "t")
    log = system.connect("log", size=0)
    for size, due in (0, []), (5, [b"!"]), (0, []):
        log.alter("log", size=size)
        publisher.publish("t", b"!", timeout=2)
        assert (drain(other), drain(log)) == ([b"!"], due)
    system.wait_for_log("'t'", "passed over", "limit of 0")


RULES = """
[[deny]]
app = "guest"
send = ["prices.*", "board"]
recv = ["pay.secret*"]
"""


@pytest.mark.config(RULES)
def test_rules_hold_for_each_topic(system):
    guest, board = subscriber(system, "pay.*", name="guest"), subscriber(system, "*", name="board")
    with pytest.raises(ipcrt.Denied, match="publish to 'prices.eu'"):
        guest.publish("prices.eu", b"")
    with pytest.raises(ipcrt.Denied, match="subscribe"):
        guest.subscribe("pay.secret.*")
    for call in (
        guest.declare,
        lambda name, **new: (guest.declare(name), guest.alter(name, **new)),
    ):
        with pytest.raises(ipcrt.Denied, match="subscribe"):
            call("tap", topics=["pay.*"])
    guest.alter("tap", topics=["pay.open.*"])
    board.publish("pay.secret", b"secret"), board.publish("pay.day", b"open")
    board.flush()
    guest.publish("pay.day", b"not for the board")
    assert drain(guest) == [b"open", b"not for the board"]
    assert drain(board) == [b"secret", b"open"]
    system.reload(RULES.replace("pay.secret*", "pay.day"))
    board.publish("pay.secret", b"now open"), board.publish("pay.day", b"now secret")
    assert drain(guest) == [b"now open"]


def test_other_users_need_a_grant_for_topics():
    rules = b'[[allow]]\nuser = "nobody"\nsend = ["in.*"]\nrecv = ["out.eu.*"]'
    policy = Policy(config.parse(rules, "rules"), 0, "shop")
    who = Who("guest", pwd.getpwnam("nobody").pw_uid)

    def granted(check, *args):
        with contextlib.suppress(ipcrt.Denied):
            return bool(check(who, *args))
        return False

    assert [granted(policy.check_publish, each, None) for each in ("in.a", "out.eu.a")] == [1, 0]
    patterns = "out.eu.a", "out.eu.a*", "out.*", "*", "out.us.*", "in.a"
    assert [granted(policy.check_subscribe, each) for each in patterns] == [1, 1, 1, 1, 0, 0]
    assert [granted(policy.check_subscribe, each, True) for each in patterns] == [1, 1, 0, 0, 0, 0]


def test_more_topics_than_routes_keep_their_order(shared, publisher):
    apps = [subscriber(shared, "*") for _ in range(2)]
    topics = [f"t{number}" for number in range(4200)] + ["t0"]
    for topic in topics:
        publisher.publish(topic, topic)
    for app in apps:
        assert [(each.topic, each.body.decode()) for each in app.messages(timeout=0)] == [
            (topic, topic) for topic in topics
        ]


def test_subscriptions_are_bounded(worker):
    for number in range(10_000):
        worker.subscribe(f"topic.{number}")
    worker.subscribe("topic.0")
    with pytest.raises(ipcrt.Full, match="10,000"):
        worker.subscribe("one more")
    worker.publish("topic.9999", b"last")
    assert wait_until(lambda: drain(worker)) == [b"last"]
