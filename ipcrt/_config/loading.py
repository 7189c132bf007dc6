"""Reading `ipcrt.toml` into a `Config`, or saying what is wrong with it."""

import os
import re
import tomllib

import msgspec

from ipcrt._base.home import Home
from ipcrt._config.model import Config
from ipcrt._config.passwords import without_passwords
from ipcrt.errors import ConfigError

MAX_FILE_BYTES = 2**20


def load(path: str | os.PathLike[str]) -> Config:
    """Read a configuration file. No file means the defaults."""
    return parse(read_bytes(path), os.fspath(path))


def load_accepted(home: Home) -> Config:
    """The configuration that the dispatcher has in force, whatever ipcrt.toml says by now."""
    return load(home.accepted_path)


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        # A link to a file that has gone must not pass for "no rules".
        if isinstance(error, FileNotFoundError) and not os.path.islink(path):
            return b""
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None


def parse(data: bytes, path: str) -> Config:
    """Check a file's contents. A ConfigError names `path`, and the line or key at fault."""
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid TOML: {_with_line(str(error), data)}") from None
    try:
        return msgspec.convert(document, Config)
    except msgspec.ValidationError:
        from ipcrt._config.mistakes import describe_mistake

        raise ConfigError(f"{path}: {describe_mistake(document, Config)}") from None


def _with_line(reason: str, data: bytes) -> str:
    """Quote the line at fault, which shows up invisible characters such as a no-break space."""
    lines = data.decode("utf-8-sig").rstrip().split("\n")
    if found := re.search(r"at line (\d+)", reason):
        line = without_passwords(lines[min(int(found[1]), len(lines)) - 1])
        return f"{reason}: {line[:100]!r}"
    return reason.replace("end of document", f"line {len(lines)}, the end of the file")
