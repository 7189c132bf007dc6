"""Describes the extension to cffi, and writes its stub. One file has the bindings and the glue."""

import re
import runpy
from pathlib import Path

from cffi import FFI

SOURCES = Path("csrc")

headers = "".join(
    (SOURCES / header).read_text() for header in ("shared/constants.h", "dispatcher/api.h")
)
declarations = re.sub(r"(?m)^#.*|/\*(?s:.*?)\*/", "", headers)
generate_stub = runpy.run_path(str(SOURCES / "stub.py"))["generate"]
Path("ipcrt/_core.pyi").write_text(generate_stub(declarations))

ffi = FFI()
ffi.cdef(declarations)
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
