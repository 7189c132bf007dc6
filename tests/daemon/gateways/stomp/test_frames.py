import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipcrt._daemon.gateways.stomp.frames import Frame, Parser, ProtocolError
from support.stomp import encode

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
text = st.text(st.sampled_from("ac:nr\\\r\n é"), max_size=5)
fragments = [b"SEND", b"\n", b"\r", b"\0", b":", b"\\", b"a", b"\xff", b"content-length:", b"1"]


def parse(data, step=None, limit=1 << 20):
    """The frames, and then the error if there is one."""
    parser, found, step = Parser(limit), [], step or len(data) or 1
    try:
        for start in range(0, len(data), step):
            parser.feed(data[start : start + step])
            found += iter(parser.next_frame, None)
    except ProtocolError as error:
        found.append(str(error))
    return found


@quick
@given(
    st.lists(st.tuples(st.dictionaries(text.filter(bool), text), st.binary())), st.integers(1, 9)
)
def test_frames_survive_encoding_and_any_division(contents, step):
    frames = [Frame("SEND", h | {"content-length": str(len(body))}, body) for h, body in contents]
    data = b"\r\n\n".join(encode(each.command, each.headers, each.body) for each in frames)
    assert parse(data, step) == frames


@quick
@given(st.lists(st.sampled_from(fragments), max_size=40).map(b"".join), st.integers(4, 60))
def test_nonsense_has_one_outcome_however_it_is_divided(data, limit):
    assert parse(data, 1, limit) == parse(data, None, limit)


@pytest.mark.parametrize("step", [1, None])
@pytest.mark.parametrize(
    ("data", "frame"),
    [
        (b"\nSEND\r\na:1\r\na:2\r\n\r\n\r\nx\0", Frame("SEND", {"a": "1"}, b"\r\nx")),
        (b"SEND\n a : b:c \ne:\n\n\0", Frame("SEND", {" a ": " b:c ", "e": ""})),
        (b"SEND\na\\c:\\r\\n\\\\n\n\n\0", Frame("SEND", {"a:": "\r\n\\n"})),
        (b"CONNECT\npasscode:a\\t\\c\n\n\0", Frame("CONNECT", {"passcode": "a\\t\\c"})),
        (b"SEND\ncontent-length:1\n\n\0\0", Frame("SEND", {"content-length": "1"}, b"\0")),
        (b"DISCONNECT\n\n\0", Frame("DISCONNECT", {})),
    ],
)
def test_the_grammar(data, frame, step):
    assert parse(data, step) == [frame]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"SEND\na:\\t\n\n\0", "backslash"),
        (b"SEND\na:b\\\n\n\0", "backslash"),
        (b"SEND\nabc\n\n\0", "name:value"),
        (b"SEND\n:a\n\n\0", "name:value"),
        (b"SEND\na:\xff\n\n\0", "UTF-8"),
        (b"SEND\na:b\n\0", "NUL came before"),
        (b"SEND\ncontent-length:1\n\nab\0", "no NUL follows"),
        (b"SEND\ncontent-length:-1\n\n", "whole number"),
        (b"SEND\ncontent-length:9999999\n\n", "larger than the limit"),
        (b"SEND\n\n" + b"x" * 2**20, "larger than the limit"),
        (b"SEND\n" + b"a:b\n" * 129 + b"\n", "128 headers"),
        (b"x" * 2**16, "65,536 bytes"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_frame_is_refused_without_waiting_for_more(data, cause):
    [error] = parse(data)
    assert cause in error


def test_a_frame_may_be_exactly_as_large_as_the_limit():
    data = b"SEND\n\nbody\0"
    assert parse(data, limit=len(data)) == [Frame("SEND", {}, b"body")]
    assert "larger" in parse(data, limit=len(data) - 1)[0]
