"""STOMP frames. However the bytes are cut up they read the same, and they survive re-encoding."""

import sys

import atheris

with atheris.instrument_imports(include=["ipcrt._daemon.gateways.stomp.frames"]):
    from ipcrt._daemon.gateways.stomp.frames import Parser, ProtocolError, encode_head

MAX_FRAME = 200
# Bytes above 247 are never UTF-8, so they can stand for words that are slow to discover.
WORDS = {b"\xf8": b"content-length:", b"\xf9": b"CONNECT\n", b"\xfa": b"SEND\n", b"\xfb": b"\n\n\0"}


def parse(chunks, max_frame=MAX_FRAME):
    """The frames, and whether an error ended them."""
    parser, frames = Parser(max_frame), []
    try:
        for chunk in chunks:
            parser.feed(chunk)
            frames.extend(iter(parser.next_frame, None))
    except ProtocolError:
        return frames, True
    return frames, False


def read(data):
    for short, word in WORDS.items():
        data = data.replace(short, word)
    frames, failed = parse([data])
    for step in 1, 7:
        assert parse(data[at : at + step] for at in range(0, len(data), step)) == (frames, failed)
    for frame in frames:
        if frame.command == "SEND":
            encoded = encode_head(frame.command, frame.headers) + frame.body + b"\0"
            assert parse([encoded], 3 * MAX_FRAME) == ([frame], False)


if __name__ == "__main__":
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
