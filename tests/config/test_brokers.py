"""[broker] tables and password files."""

import sys

import pytest

from ipcrt import ConfigError
from ipcrt import _config as config
from ipcrt._base.home import Home
from ipcrt._config.passwords import read_password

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
