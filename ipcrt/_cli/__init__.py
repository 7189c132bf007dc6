"""The `ipcrt` command, thin over the public interface.

Start with program.py, which lists the commands; each is a function in commands/. The other modules
serve them: options.py and output.py serve all, and status.py, doctor.py and top/ are reports.
"""

from ipcrt._cli.entry_point import main as main
