"""The Python layers, the public surface above them, and the checks that keep both so."""

import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ipcrt
from support.paths import CHECKOUT


def test_only_aio_and_errors_are_public_modules():
    names = {module.name for module in pkgutil.iter_modules(ipcrt.__path__)}
    assert {name for name in names if not name.startswith("_")} == {"aio", "errors"}


def test_importing_ipcrt_loads_nothing_that_only_the_runtime_needs():
    program = "import ipcrt, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    parts = "ipcrt._cli", "ipcrt._config", "ipcrt._daemon"
    assert not {"asyncio", "sqlite3", "ssl", "typer", *parts}.intersection(loaded)


@pytest.mark.parametrize(
    ("file", "imported", "contract"),
    [
        ("_base/text.py", "ipcrt._daemon.store", "The package's layers"),
        ("_client/operation.py", "ipcrt._client.app", "in a circle of imports"),
    ],
)
def test_lint_refuses_an_import_upward_or_in_a_circle(tmp_path, file, imported, contract):
    shutil.copytree(CHECKOUT / "ipcrt", tmp_path / "ipcrt")
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    with (tmp_path / "ipcrt" / file).open("a") as source:
        source.write(f"import {imported}\n")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    lint = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert lint.returncode == 1 and f"{contract} BROKEN" in lint.stdout


def test_mypy_checks_calls_into_c(tmp_path):
    (tmp_path / "calls.py").write_text(
        "from _core import ffi, lib\n"
        "notice = ffi.new('struct ipcrt_notice *')\n"
        "lib.ipcrt_next_notice(notice)\n"
        "lib.ipcrt_queue_purge(notice)\n"
        "lib.ipcrt_scan()\n"
        "notice.no_such_field\n"
        "lib.IPCRT_NO_SUCH_CONSTANT\n"
    )
    shutil.copy(CHECKOUT / "ipcrt" / "_core.pyi", tmp_path)
    command = [sys.executable, "-m", "mypy", "calls.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = [line.split(":")[1] for line in report.splitlines() if ": error:" in line]
    assert flagged == ["4", "5", "6", "7"]
