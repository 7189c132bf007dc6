"""Pickling as multiprocessing does, without copying large buffers."""

import pickle
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any

# Those of connections and sockets, and any that a library has registered.
_REDUCERS = ForkingPickler._extra_reducers  # type: ignore[attr-defined]


class Pickler(pickle.Pickler):
    """`dump` appends to `pieces`. A large buffer bypasses the frames, and is a piece by itself."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        super().__init__(SimpleNamespace(write=self.pieces.append), protocol=5)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in _REDUCERS:
            return _REDUCERS[kind](obj)
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy" and not obj.flags.writeable:
            return obj.copy(order="K").__reduce_ex__(5)  # Otherwise it would arrive read-only.
        return NotImplemented


def as_bytes(pieces: list[Any]) -> list[memoryview]:
    return [pickle.PickleBuffer(piece).raw() for piece in pieces]
