"""With Ruby's stomp gem (Debian's ruby-stomp). `make test-stomp` runs this."""

import os
import subprocess
from pathlib import Path

import pytest

from support.stomp import PASSWORD


@pytest.mark.skipif("IPCRT_TEST_RUBY" not in os.environ, reason="run by `make test-stomp`")
def test_a_worker_in_ruby(gateway, app, jobs):
    bodies, note = [bytes(range(256)), b"", b"\0\n\0" * 50_000], "a:b\nc"
    app.send_many(jobs, bodies, headers={"note": note})
    script = Path(__file__).with_name("worker.rb")
    command = ["ruby", script, str(gateway.port), PASSWORD, jobs, app.name]
    assert subprocess.check_output(command, timeout=30) == b"bye\n"
    results = [app.recv(timeout=0) for _ in bodies]
    assert sorted(result.body[::-1] for result in results) == sorted(bodies)
    assert {result.headers["note"] for result in results} == {note}
    assert (app.info(jobs).depth, app.info(jobs).unacked) == (0, 0)
