"""The metrics endpoint: its formats, its token and its bound on clients."""

import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from prometheus_client import parser as text
from prometheus_client.openmetrics import parser as openmetrics

from ipcrt._daemon.metrics.endpoint import MAX_CLIENTS
from support import PATIENCE, wait_until

OLD_TEXT = "text/plain; version=0.0.4"
OPENMETRICS = "application/openmetrics-text; version=1.0.0"
SCRAPERS = [
    ([], OLD_TEXT, text),
    (["*/*"], OLD_TEXT, text),
    (["text/plain;version=0.0.4;q=1,*/*;q=0.1"], OLD_TEXT, text),
    (["text/html, \xff"], OLD_TEXT, text),
    (["application/openmetrics-text;version=1.0.0,text/plain;q=0.5"], OPENMETRICS, openmetrics),
    (["application/json", "application/openmetrics-text;version=1.0.0"], OPENMETRICS, openmetrics),
]


def scrape(address, accepted):
    with closing(HTTPConnection(*address, timeout=PATIENCE)) as http:
        http.putrequest("GET", "/metrics")
        for line in accepted:
            http.putheader("Accept", line)
        http.endheaders()
        response = http.getresponse()
        return response.getheader("Content-Type"), response.read().decode()


def test_format_follows_the_accept_header(start_system):
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        held.bind(("127.0.0.1", 0))
        address = held.getsockname()
        config = f"[queue.jobs]\n[metrics]\nlisten = '127.0.0.1:{address[1]}'\npublic = true"
        start_system(config).wait_for_log("metrics", "listening")
        for accepted, expected, parser in SCRAPERS:
            content_type, body = scrape(address, accepted)
            assert content_type.startswith(expected), accepted
            families = {each.name: each for each in parser.text_string_to_metric_families(body)}
            assert {"queue": "jobs"} in [s.labels for s in families["ipcrt_queue_arrived"].samples]


def test_endpoint_wants_its_token_outlasts_idle_clients_and_follows_reloads(system):
    def get(token=""):
        with closing(HTTPConnection(*place, timeout=PATIENCE)) as http:
            http.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
            return (response := http.getresponse()).status, b"ipcrt_apps" in response.read()

    with ExitStack() as stack:
        place = "127.0.0.1", system.hold_port()
        system.reload(config := f"[metrics]\nlisten = '127.0.0.1:{place[1]}'\n")
        system.wait_for_log("metrics: listening")
        for _ in range(MAX_CLIENTS * 2):
            stack.enter_context(socket.create_connection(place))
        assert get() == get("wrong") == (401, False)
        assert get((system.home / "data" / "metrics-token").read_text()) == (200, True)
        system.reload(config + "public = true")
        wait_until(lambda: get() == (200, True))
    system.reload("")
    wait_until(lambda: len(system.processes()) == 2)
    assert "Traceback" not in system.log
