"""Builds of Python, and settings of the kernel, other than the usual."""

import os
import socket

import ipcrt
from support.children import output_of

AS_CONDA_BUILDS_IT = """
import fcntl, os, socket
for module in (fcntl, os, socket):
    for name in dir(module):
        if "SEAL" in name or name.startswith(("MFD_", "memfd_", "pidfd_", "TCP_NOTSENT")):
            delattr(module, name)
"""

EXCHANGE = """
    import os, socket, ipcrt
    from ipcrt._daemon.links.bridge.tls import TlsConnection
    assert not hasattr(os, "memfd_create")
    TlsConnection(socket.socket())
    with ipcrt.Runtime() as runtime, runtime.connect() as app:
        app.send(app.name, bytes(5_000_000))
        print(len(next(app.browse()).body), len(app.recv().body))
"""


def test_a_python_built_against_an_old_c_library_will_do(tmp_path, monkeypatch, children):
    (tmp_path / "sitecustomize.py").write_text(AS_CONDA_BUILDS_IT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert output_of(children.python(EXCHANGE)).split() == ["5000000", "5000000"]


def test_the_longest_requests_fit_where_sockets_have_small_buffers(shared, monkeypatch):
    class Cramped(socket.socket):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8192)

    with monkeypatch.context() as patch:
        patch.setattr(socket, "socket", Cramped)
        limits = [ipcrt.Limit(max=1, sender=f"{n:0200}", type="t" * 200) for n in range(256)]
        app = shared.connect(limits=limits)
    assert len(app.info().settings.limits) == 256
