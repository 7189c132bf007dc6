"""Bad calls raise the right error at once, send nothing and leave the app usable."""

import math

import pytest

import ipcrt
from support.traffic import assert_empty, assert_works, drain

BAD_NAMES = ["", "a@b", "a*", "line\nbreak", "nul\0", "\udcff", "n" * 201, "é" * 101]
BAD_SENDS = [
    (TypeError, {"to": 7}),
    (TypeError, {"to": b"bytes"}),
    (ValueError, {"to": ""}),
    (ValueError, {"to": "any*"}),
    (ValueError, {"to": "a@"}),
    (ValueError, {"to": "a@b@c"}),
    (TypeError, {"body": object()}),
    (ValueError, {"body": "\udcff"}),
    (TypeError, {"type": 7}),
    (TypeError, {"type": ["unhashable"]}),
    (ValueError, {"type": ""}),
    (ValueError, {"type": "t" * 201}),
    (TypeError, {"headers": "text"}),
    (TypeError, {"headers": {1: "key"}}),
    (TypeError, {"headers": {"value": object()}}),
    ((ValueError, ipcrt.TooLarge), {"headers": {"long": "h" * 65_536}}),
    (TypeError, {"correlation_id": 7}),
    ((ValueError, ipcrt.TooLarge), {"correlation_id": "c" * 256}),
    (TypeError, {"priority": "high"}),
    (TypeError, {"priority": 4.5}),
    (ValueError, {"priority": -1}),
    (ValueError, {"priority": 10}),
    (ValueError, {"priority": 2**70}),
    (TypeError, {"ttl": []}),
    (ValueError, {"ttl": -1}),
    (ValueError, {"ttl": math.nan}),
    (TypeError, {"timeout": "soon"}),
    (ValueError, {"timeout": -1}),
    (ValueError, {"timeout": math.nan}),
    (ValueError, {"confirm": "read"}),
    ((ValueError, ipcrt.Error), {"persistent": True}),
    (TypeError, {"sender": "forged"}),
]
BAD_RECVS = [
    (TypeError, {"queue": 7}),
    (ValueError, {"queue": ""}),
    (ValueError, {"queue": []}),
    (TypeError, {"sender": 7}),
    (TypeError, {"type": 7}),
    (ValueError, {"id": "not hex"}),
    (TypeError, {"any_of": [7]}),
    (TypeError, {"timeout": "soon"}),
    (ValueError, {"timeout": -1}),
    (ValueError, {"timeout": math.nan}),
    (TypeError, {"colour": "red"}),
]


def brief(value):
    return ascii(value).partition(" at 0x")[0][:40] if isinstance(value, dict | str) else "raises"


@pytest.mark.parametrize("name", BAD_NAMES, ids=brief)
def test_bad_name_is_refused(shared, name):
    with pytest.raises(ValueError, match="name"):
        shared.connect(name)


def test_names_of_the_runtime_are_reserved(shared):
    with pytest.raises((ValueError, ipcrt.Denied), match=r"ipcrt\."):
        shared.connect("ipcrt.mine")


@pytest.mark.parametrize(
    ("error", "setting", "value"),
    [
        (TypeError, "sise", 1),
        (ValueError, "size", -1),
        (ValueError, "when_full", "explode"),
        (ValueError, "max_bytes", "lots"),
        (ValueError, "reconnect_timeout", -1),
    ],
)
def test_bad_setting_does_not_take_the_name(shared, error, setting, value):
    with pytest.raises(error):
        shared.connect("fussy", **{setting: value})
    assert_works(shared.connect("fussy"))


@pytest.mark.parametrize(("error", "arguments"), BAD_SENDS, ids=brief)
def test_bad_send_sends_nothing_on_a_new_route_or_an_open_one(shared, error, arguments):
    app = shared.connect()
    for _ in range(2):
        with pytest.raises(error):
            app.send(**{"to": app.name, "body": b"bad"} | arguments)
        app.send(app.name, b"good")
    assert drain(app) == [b"good"] * 2


@pytest.mark.parametrize(("error", "arguments"), BAD_RECVS, ids=brief)
def test_bad_recv_takes_nothing(shared, error, arguments):
    app = shared.connect()
    app.send_many(app.name, [b"first", b"second"])
    app.recv(timeout=0)
    with pytest.raises(error):
        app.recv(**{"timeout": 0} | arguments)
    assert drain(app) == [b"second"]


@pytest.mark.parametrize("most", [0, -1])
def test_recv_many_needs_room_for_a_message(shared, most):
    with pytest.raises(ValueError, match="max"):
        shared.connect().recv_many(max=most, timeout=0)


@pytest.mark.parametrize("bodies", [b"one body", "one body", 7])
def test_send_many_refuses_what_is_not_a_batch(shared, bodies):
    app = shared.connect()
    with pytest.raises(TypeError):
        app.send_many(app.name, bodies)
    assert_empty(app)


@pytest.mark.parametrize("timeout", [math.inf, 1e18, 10**30])
def test_huge_timeout_does_not_overflow(shared, timeout):
    app = shared.connect()
    app.send(app.name, b"x", timeout=timeout)
    assert app.recv(timeout=timeout).body == b"x"


def test_missing_queue_is_named(shared):
    app = shared.connect()
    with pytest.raises(ipcrt.NoSuchQueue, match="nowhere"):
        app.send("nowhere", b"")
    with pytest.raises(ipcrt.NoSuchQueue, match="nowhere") as raised:
        app.send_many("nowhere", [b""])
    assert raised.value.sent == 0
    with pytest.raises(ipcrt.NoSuchQueue, match="nowhere"):
        app.recv("nowhere", timeout=0)
    assert_empty(shared.connect("nowhere"))


def test_unknown_system_is_named(shared):
    with pytest.raises(ipcrt.Error, match="atlantis"):
        shared.connect().send("harbour@atlantis", b"")


def test_home_with_nothing_running_says_what_to_run(tmp_path, monkeypatch):
    with pytest.raises(ipcrt.NoRuntime, match="ipcrt serve") as raised:
        ipcrt.connect(home=tmp_path)
    assert str(tmp_path) in str(raised.value)
    monkeypatch.setenv("IPCRT_HOME", str(tmp_path))
    with pytest.raises(ipcrt.NoRuntime, match="ipcrt serve"):
        ipcrt.connect()
    assert not list(tmp_path.iterdir())


def test_closed_app_raises_closed_from_every_call(shared):
    app = shared.connect("shut")
    assert_works(app)
    app.close()
    app.close()
    for call in (
        lambda: app.send("shut", b"", type="probe"),
        lambda: app.send_many("shut", [b""]),
        lambda: app.wait_for("shut"),
        app.recv,
        app.recv_many,
        app.flush,
    ):
        with pytest.raises(ipcrt.Closed):
            call()
