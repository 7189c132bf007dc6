"""Describes the extension to cffi: one file with the core's bindings and the CPython glue."""

import re
from pathlib import Path

from cffi import FFI

SOURCES = Path("csrc")

ffi = FFI()
for header in ("shared/constants.h", "dispatcher/api.h"):
    ffi.cdef(re.sub(r"(?m)^#.*", "", (SOURCES / header).read_text()))
ffi.set_source(
    "ipcrt._core",
    '#include "dispatcher/api.h"',
    sources=[str(SOURCES / "dispatcher.c"), str(SOURCES / "python.c")],
    depends=sorted(str(path) for path in SOURCES.rglob("*.[ch]")),
    include_dirs=[str(SOURCES)],
    define_macros=[("_GNU_SOURCE", "1"), ("_CFFI_NO_LIMITED_API", None)],
    undef_macros=["NDEBUG"],
    extra_compile_args=[
        "-std=c11",
        "-O3",
        "-Wall",
        "-Wextra",
        "-fvisibility=hidden",
        "-fno-plt",
        "-fno-semantic-interposition",
    ],
    py_limited_api=False,
)
