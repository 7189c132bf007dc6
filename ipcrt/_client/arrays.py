"""NumPy arrays as bytes in C order, with a dtype and a shape. Only their users import this."""

from typing import Any

import numpy
from msgspec import DecodeError
from numpy.lib.format import descr_to_dtype, dtype_to_descr


def take_apart(array: Any) -> tuple[Any, tuple[int, ...], memoryview]:
    if array.dtype.hasobject:
        raise TypeError(f"an array of {array.dtype} holds pointers; send `array.tolist()` instead")
    if type(array) is not numpy.ndarray and isinstance(array, numpy.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; send its `data` and its `mask`")
    flat = numpy.ascontiguousarray(array).reshape(-1)
    return dtype_to_descr(array.dtype), array.shape, flat.view(numpy.uint8).data


def put_together(dtype: Any, shape: Any, data: memoryview) -> Any:
    """A read-only array on `data`. The arguments come from another process."""
    try:
        return numpy.frombuffer(data, descr_to_dtype(_with_tuples(dtype))).reshape(shape)
    except (TypeError, ValueError, SyntaxError, OverflowError, RecursionError) as error:
        raise DecodeError(f"the array is malformed: {error}") from None


def _with_tuples(dtype: Any) -> Any:
    """MessagePack has only lists, and NumPy knows a field's title by its tuple."""
    if isinstance(dtype, str):
        return dtype
    return [
        (name if isinstance(name, str) else tuple(name), _with_tuples(inner), *shape)
        for name, inner, *shape in dtype
    ]
