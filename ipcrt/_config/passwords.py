"""Passwords, which are kept out of ipcrt.toml and out of every error's text."""

import codecs
import re

from ipcrt._base.home import Home
from ipcrt.errors import ConfigError

MAX_FILE_BYTES = 4096


def read_password(home: Home, path: str) -> str:
    """The file's one line, whatever byte-order marks, line ends or blank lines it has."""
    path = home.resolve(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8").replace("\ufeff", "")
    except OSError as error:
        raise ConfigError(f"the password file {path} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"the password file {path} is not text; save it as UTF-8") from None
    lines = [line for line in re.split(r"[\r\n]", text) if line.strip()]
    if len(data) > MAX_FILE_BYTES or len(lines) != 1 or "\0" in text:
        raise ConfigError(f"the password file {path} must hold one line: the password")
    return lines[0]


def without_passwords(text: str) -> str:
    """For quoting a part of the configuration, where someone may have written one."""
    text = re.sub(r"(amqps?://).*", r"\1...", text, flags=re.IGNORECASE)
    return re.sub(r"(\bpass(?:word|code)\s*[=:]).*", r"\1 ...", text, flags=re.IGNORECASE)
