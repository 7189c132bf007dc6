"""[broker] tables, password files and the AMQP mapping, none of which needs a broker."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp.commands import Basic
from pamqp.header import ContentHeader

from ipcrt import ConfigError
from ipcrt import _config as config
from ipcrt._base.home import Home
from ipcrt._client.values import decode_headers, encode_headers
from ipcrt._config.passwords import read_password
from ipcrt._daemon.gateways.rabbitmq import mapping

BROKER = '[broker.b]\nurls = ["amqp://mq"]\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[broker.b]\nurls = ["amqp://me:hunter2@mq"]', "has a login in it"),
        ('[broker.b]\nurls = ["amqp://me:hunter2/x@mq"]', "has a login in it"),
        ('[broker.b]\nurls = ["amqp://me:hunter2"]', "number 1 is not a URL"),
        ("[broker.b]\nurls = [amqp://me:hunter2@mq]", "not valid TOML"),
        ('[broker]\nb = "amqp://me:hunter2@mq"', "expected a table"),
        (BROKER + "password = hunter2", "not valid TOML"),
        (BROKER + 'password = "hunter2"', "unknown key 'password'"),
        ('[broker.b]\nurls = ["amqp://mq", "mq:5672"]', "number 2 is not a URL"),
        ('[broker.b]\nurls = "amqps://mq?no_verify_ssl=1"', "only a host"),
        ('[broker.b]\nurls = ["amqps://a", "amqp://b"]', "would drop TLS"),
        (BROKER + 'ca_file = "ca.pem"', "amqps"),
        (BROKER + 'user = "me"', "exactly one of"),
        (BROKER + 'user = "me"\npassword_env = "$P"', "without a"),
        (BROKER + '[queue.jobs]\nbroker = "c"', "the brokers are b"),
        (BROKER + '[queue."amq.jobs"]\nbroker = "b"', "cannot start with"),
        (BROKER + '[queue."café"]\nbroker = "b"', "only ASCII"),
    ],
)
def test_mistake_is_named_and_no_password_is_quoted(text, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        config.parse(text.encode(), "ipcrt.toml")
    assert "hunter2" not in str(refusal.value)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "aio_pika", None)
    config.parse(BROKER.encode(), "ipcrt.toml")
    with pytest.raises(ConfigError, match=r"ipcrt\[rabbitmq\]"):
        config.parse(f'{BROKER}[queue.jobs]\nbroker = "b"'.encode(), "ipcrt.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\n\n", "\r\n \t\r\n", "\ufeff\r\n"])
def test_password_file_is_read_as_editors_save_it(tmp_path, encoding, ending):
    (tmp_path / "secret").write_bytes(f"pa ss é{ending}".encode(encoding))
    assert read_password(Home(tmp_path), "secret") == "pa ss é"


@pytest.mark.parametrize("data", [b"", b"\n", b"me\nhunter2", b"hunter2\xe9", b"hunter2" * 999])
def test_bad_password_file_is_refused_unquoted(tmp_path, data):
    (tmp_path / "secret").write_bytes(data)
    with pytest.raises(ConfigError, match="password file") as refusal:
        read_password(Home(tmp_path), "secret")
    assert "hunter2" not in str(refusal.value)


def test_returns_count_as_deliveries_whichever_header_has_them():
    for headers in {"x-delivery-count": 3}, {"x-delivery-count": 1, "x-acquired-count": 3}:
        foreign = mapping.foreign_of(Basic.Properties(headers=headers), b"", "b")
        assert (foreign.deliveries, foreign.headers) == (3, None)


KEYS = st.text() | st.sampled_from(["CC", "x-delivery-count", "ipcrt-system", "k" * 200])
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.binary() | st.text()
VALUES = st.recursive(
    SCALARS | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS | st.integers(0, 9), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=4))
def test_any_headers_cross_amqp_unchanged(headers):
    sent = ContentHeader(properties=Basic.Properties(headers=mapping._table_of(headers)))
    (got := ContentHeader()).unmarshal(sent.marshal())
    foreign = mapping.foreign_of(got.properties, b"", "b")
    assert decode_headers(encode_headers(foreign.headers)) == headers
