"""Bodies that are not plain bytes: text, values as MessagePack, and arrays. Nothing is pickled."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import msgspec

from ipcrt._core import lib
from ipcrt._glue import ARRAY_HEADER, Message

_ARRAY_EXTENSION = 1  # an array inside a value: its dtype, shape and bytes
_SURELY_VALUES = dict, list, tuple, int, float, msgspec.Struct, msgspec.Raw

encode_headers: Callable[[Any], bytes] = msgspec.msgpack.Encoder().encode
decode_headers: Callable[[bytes], Any] = msgspec.msgpack.Decoder(dict[str, Any]).decode


def encode_body(body: Any, headers: Any) -> tuple[int, Any, Any]:
    """For the bodies that the glue does not know: their content, bytes and headers."""
    if isinstance(body, _SURELY_VALUES) or _is_numpy(body, "generic"):
        return lib.IPCRT_VALUE, _encode_value(body), headers
    if isinstance(body, str):
        return lib.IPCRT_TEXT, body.encode(), headers
    if _is_numpy(body, "ndarray"):
        from ipcrt._client import arrays

        *layout, data = arrays.take_apart(body)
        if headers is None or isinstance(headers, dict):
            headers = (headers or {}) | {ARRAY_HEADER: layout}
        return lib.IPCRT_ARRAY, data, headers
    try:
        view = memoryview(body)
    except TypeError:
        return lib.IPCRT_VALUE, _encode_value(body), headers
    return lib.IPCRT_BYTES, view if view.c_contiguous else view.tobytes(), headers


def decode(message: Message, type: Any = Any) -> Any:
    if message._content == lib.IPCRT_VALUE:
        return _decoder(type)(message.view)
    if message._content == lib.IPCRT_ARRAY:
        from ipcrt._client import arrays

        layout = msgspec.convert(message._all_headers.get(ARRAY_HEADER), tuple[Any, Any])
        body: Any = arrays.put_together(*layout, message.view)
    else:
        body = str(message.view, "utf-8") if message._content == lib.IPCRT_TEXT else message.body
    return body if type is Any else msgspec.convert(body, type)


def _is_numpy(value: Any, kind: str) -> bool:
    numpy = sys.modules.get("numpy")  # Whoever has an array has imported it.
    return numpy is not None and isinstance(value, getattr(numpy, kind))


def _encode_other(value: Any) -> Any:
    if _is_numpy(value, "ndarray"):
        from ipcrt._client import arrays

        return msgspec.msgpack.Ext(_ARRAY_EXTENSION, encode_headers(arrays.take_apart(value)))
    if _is_numpy(value, "generic") and not _is_numpy(plain := value.item(), "generic"):
        return plain
    raise TypeError(
        f"a {type(value).__name__} cannot be sent; use bytes, a str, an array, or values made of "
        "dicts, lists, numbers, dataclasses and Structs"
    )


def _decode_extension(code: int, data: memoryview) -> Any:
    if code != _ARRAY_EXTENSION:
        return msgspec.msgpack.Ext(code, bytes(data))
    from ipcrt._client import arrays

    return arrays.put_together(*msgspec.msgpack.decode(data, type=tuple[Any, Any, memoryview]))


@functools.lru_cache(256)
def _decoder(type: Any) -> Any:
    return msgspec.msgpack.Decoder(type, ext_hook=_decode_extension).decode


_encode_value = msgspec.msgpack.Encoder(enc_hook=_encode_other).encode
