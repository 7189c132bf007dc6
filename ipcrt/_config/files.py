"""The files that a configuration names: whether they exist, and which a backup copies."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ipcrt._base.home import Home
from ipcrt._config.loading import load
from ipcrt._config.model import Config
from ipcrt.errors import ConfigError

_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|node|php|lua|(ba|da|k|z)?sh)[\d.]*")
_SCRIPT = re.compile(r"\S+\.(py|pl|rb|[cm]?js|php|lua|sh)")


class NamedFile(NamedTuple):
    path: str  # absolute, but for a program that is not on PATH
    role: str  # such as "the `key_file` of [stomp]"

    @property
    def is_missing(self) -> bool:
        """A file that is only closed to this user, who may not be the system's, is not missing."""
        try:
            os.stat(self.path)
        except (OSError, ValueError) as error:
            return not isinstance(error, PermissionError)
        return not os.path.isabs(self.path)


def named_files(config: Config, home: Home) -> Iterator[NamedFile]:
    """The files that must exist, and the triggers' arguments that are files or folders now."""
    stomp = config.stomp
    tables: dict[str, object] = {"stomp": stomp}
    tables |= {f"stomp.login.{name}": login for name, login in stomp.login.items()}
    tables |= {f"broker.{name}": broker for name, broker in config.broker.items()}
    for name, table in tables.items():
        for key in ("password_file", "ca_file", "certificate_file", "key_file"):
            if path := getattr(table, key, None):
                yield NamedFile(home.resolve(path), f"the `{key}` of [{name}]")
    queues = {f"queue.{name}": queue for name, queue in config.queue.items()}
    queues |= {f"link.{name}.queue": link.queue for name, link in config.link.items()}
    for name, queue in queues.items():
        for trigger in queue.triggers or ():
            if trigger.run:
                yield from _files_of_command(trigger.run, home, f"a trigger of [{name}]")


def check_named_files(config: Config, home: Home, config_path: str) -> None:
    """Raises ConfigError, naming each file that is missing."""
    if missing := [describe_missing(each) for each in named_files(config, home) if each.is_missing]:
        raise ConfigError(f"{config_path}: {'; '.join(missing)}")


def describe_missing(file: NamedFile) -> str:
    fault = "does not exist" if os.path.isabs(file.path) else "is not on PATH"
    return f"{file.role}, {file.path!r}, {fault}"


def plan_backup(home: Home) -> tuple[list[str], list[str]]:
    """The named files in the home, relative to it, and a remark on each of the others.

    Those of the configuration in force count too, since ipcrt.toml may be in mid-edit.
    """
    files: dict[str, NamedFile] = {}
    inside, remarks = [], []
    for path in (home.config_path, home.accepted_path):
        try:
            files |= {each.path: each for each in named_files(load(path), home)}
        except ConfigError as error:
            remarks.append(f"the copy may lack files that are named in {error}")
    for file in files.values():
        name = _name_in(home, file.path)
        if file.is_missing:
            remarks.append(describe_missing(file))
        elif name is None:
            remarks.append(f"{file.role}, {file.path!r}, is outside the home and was not copied")
        elif name.parts[:1] not in ((), ("data",), ("run",)):  # Those have rules of their own.
            inside.append(str(name))
    return inside, remarks


def _name_in(home: Home, path: str) -> Path | None:
    """The path within the home; as it was written if possible, since the copy will use that."""
    for resolve in (os.path.normpath, os.path.realpath):
        if (resolved := Path(resolve(path))).is_relative_to(folder := resolve(home.path)):
            return resolved.relative_to(folder)
    return None


def _files_of_command(command: list[str], home: Home, trigger: str) -> Iterator[NamedFile]:
    """A trigger runs in the home, with no shell to expand a `~`."""
    program, *arguments = command
    if "/" in program:
        program = str(Path(home.path, program))
    else:
        folders = (os.path.join(home.path, folder) for folder in os.get_exec_path())
        program = shutil.which(program, path=os.pathsep.join(folders)) or program
    yield NamedFile(program, f"the program of {trigger}")
    script = _script_of(command)
    if script:
        yield NamedFile(str(Path(home.path, script)), f"the script of {trigger}")
    for word in dict.fromkeys(_possible_paths(arguments)):
        if word and word != script and os.path.exists(path := str(Path(home.path, word))):
            yield NamedFile(path, f"an argument of {trigger}")


def _script_of(command: list[str]) -> str | None:
    """What an interpreter is to run. After options, only a suffix tells it from their values."""
    if not _INTERPRETER.fullmatch(os.path.basename(command[0])):
        return None
    for place, word in enumerate(command[1:]):
        if word in ("-c", "-m"):
            break
        if not word.startswith(("-", "+")):
            return word if place == 0 or _SCRIPT.fullmatch(word) else None
    return None


def _possible_paths(arguments: list[str]) -> Iterator[str]:
    """Each argument, the words in it as a shell would read them, and Python's modules."""
    previous = ""
    for argument in arguments:
        yield from (argument, argument.partition("=")[2])
        words = shlex.shlex(argument, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        with suppress(ValueError):  # an open quote
            for word in words:
                yield from (word, word.partition("=")[2])
                if previous == "-m":
                    package = word.partition(".")[0]
                    yield from (package, f"{package}.py")
                previous = word
