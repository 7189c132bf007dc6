"""Where `ipcrt` starts, and where errors become exit codes."""

import errno
import os
import signal
import sys

from ipcrt._base import exit_codes, owner, processes
from ipcrt._cli import output, status
from ipcrt.errors import Error


def main() -> None:
    processes.fill_closed_streams()
    # Unwinding closes the app in order, so that its acks count and its messages go back unharmed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (Error, OSError, ValueError) as error:
        if owner.has_switched() and os.strerror(errno.EACCES) in str(error):
            error.add_note(f"run by root, this acts as the home's owner, user {os.geteuid()}")
        output.note("; ".join([str(error), *getattr(error, "__notes__", [])]))
        sys.exit(exit_codes.USAGE if isinstance(error, ValueError) else exit_codes.code_for(error))


def _run(arguments: list[str]) -> None:
    # Health checks run `status` all day, and loading typer takes longer than all the rest of it.
    if arguments[:1] == ["status"] and (options := status.parse_plain(arguments[1:])):
        status.show(options.home, options.wait, options.json)
        return
    from ipcrt._cli.program import program

    program(arguments, prog_name="ipcrt")
