"""A wait's spin, which yields the CPU, and the app's other threads."""

import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import contextlib, ctypes, sys, threading, time, ipcrt
yields = (ctypes.c_int * 2).in_dll(ctypes.CDLL(None), "yields")
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
time.sleep(0.1)
app = ipcrt.connect(home=sys.argv[1])
with contextlib.suppress(ipcrt.Timeout):
    app.recv(timeout=0.001)
print(*yields)
"""


def test_wait_beside_an_idle_thread_yields_without_the_gil(shared, tmp_path):
    library, source = tmp_path / "yield.so", Path(__file__).with_name("counting_yield.c")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", "-o", library, source], check=True)
    env = os.environ | {"LD_PRELOAD": str(library)}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, shared.home], env=env)
    without_gil, with_gil = map(int, printed.split())
    assert without_gil > 0
    assert with_gil == 0
