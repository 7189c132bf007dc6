"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import ipcrt

# A part may import those in the rows above its own.
LAYERS = [
    "errors",
    "_core cgroups home signals strangers text",
    "_glue exit_codes kernel log_stream names owner",
    "origin settings",
    "config control store",
    "admin links logs policy",
    "client counters",
    "aio supervisor",
    "bridge dispatcher gateways metrics runtime",
    "cli queue",
    "__init__ __main__",
]
LEVELS = {part: level for level, row in enumerate(LAYERS) for part in row.split()}
# The default home starts on demand, and the function that starts it is imported only then.
UPWARD = {("client", "runtime")}
ROOT = Path(ipcrt.__file__).parent


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_between_parts():
    """The public names, such as `ipcrt.connect`, belong to no part."""
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).with_suffix("").parts[0]
        assert part in LEVELS, f"give {part} a layer"
        for name in imported_names(path):
            other = name.removeprefix("ipcrt.").partition(".")[0]
            if name.startswith("ipcrt.") and other in LEVELS and other != part:
                yield part, other


def test_each_part_imports_only_those_beneath_it():
    pairs = set(imports_between_parts())
    assert {(part, other) for part, other in pairs if LEVELS[other] >= LEVELS[part]} == UPWARD
    assert not {part for part, other in pairs if other == "dispatcher"}


def test_importing_ipcrt_loads_nothing_that_only_the_runtime_needs():
    program = "import ipcrt, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    parts = ("bridge", "cli", "config", "dispatcher", "gateways", "links", "store", "supervisor")
    unwanted = {"asyncio", "sqlite3", "ssl", "typer", *(f"ipcrt.{part}" for part in parts)}
    assert not unwanted.intersection(loaded)
