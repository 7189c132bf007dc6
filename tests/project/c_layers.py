"""Checks the layers of the C source. `make lint` runs it.

Each file is compiled alone, and its undefined symbols say which files it calls. A file may call or
include only what its layer is allowed, and no files may call each other in a circle. The exception
is a callback, named `on_*`, which a lower layer declares and a higher one defines.
"""

import graphlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BELOW_TRANSPORTS = ["shared", *(f"dispatcher/{name}" for name in ("util", "queue", "store", "app"))]
# Folders, lowest first. A layer may use those before it in its own stack.
STACKS = [
    ["shared", "client", "python"],
    [*BELOW_TRANSPORTS, "dispatcher/link", "dispatcher/observe", "dispatcher"],
    [*BELOW_TRANSPORTS, "dispatcher/broker", "dispatcher/observe", "dispatcher"],
]
# It only declares, and every layer of the dispatcher defines some of it.
OPEN_HEADERS = {"dispatcher/api.h"}
COMPILE = [
    os.environ.get("CC", "cc"),
    *("-std=c11", "-D_GNU_SOURCE", "-O0", "-c", "-Werror=implicit-function-declaration"),
    f"-I{sysconfig.get_path('include')}",
]


def symbols(root: Path, file: str) -> tuple[set[str], set[str]]:
    """Those that the file defines, and those that it needs."""
    with tempfile.NamedTemporaryFile() as compiled:
        if subprocess.call([*COMPILE, f"-I{root}", root / file, "-o", compiled.name]):
            sys.exit(f"{file} does not compile alone: it must include what it uses")
        table = subprocess.check_output(["nm", "-gP", compiled.name], text=True)
    rows = [line.split() for line in table.splitlines()]
    return {row[0] for row in rows if row[1] != "U"}, {row[0] for row in rows if row[1] == "U"}


def includes(root: Path, file: str) -> set[str]:
    found = set()
    for name in re.findall(r'(?m)^#include "(.*)"', (root / file).read_text()):
        beside = (root / file).parent / name
        found.add(os.path.relpath(beside if beside.exists() else root / name, root))
    return found - OPEN_HEADERS


def faults(root: Path, stacks: list[list[str]]) -> list[str]:
    def may_use(user: str, used: str) -> bool:
        upper, lower = os.path.dirname(user), os.path.dirname(used)
        return any(upper in each and lower in each[: each.index(upper) + 1] for each in stacks)

    # The files at the top only gather the others into translation units.
    files = sorted(str(path.relative_to(root)) for path in root.glob("*/**/*.[ch]"))
    sources = [file for file in files if file.endswith(".c")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tables = dict(zip(sources, pool.map(lambda f: symbols(root, f), sources), strict=True))
    homes = {name: file for file, (defined, _) in tables.items() for name in defined}

    found = [f"{file} is in no layer" for file in files if not may_use(file, file)]
    for file in files:
        found += [f"{file} includes {h}" for h in includes(root, file) if not may_use(file, h)]
    calls: dict[str, set[str]] = {file: set() for file in sources}
    for file, (_, needed) in tables.items():
        for name in sorted(needed & homes.keys()):
            if may_use(file, homes[name]):
                calls[file].add(homes[name])
            elif not (name.startswith("on_") and may_use(homes[name], file)):
                found.append(f"{file} uses {name} from {homes[name]}")
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        found.append("a circle: " + " -> ".join(reversed(error.args[1])))
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).parents[2] / "csrc", STACKS)) or None)
