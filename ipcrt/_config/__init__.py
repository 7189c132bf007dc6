"""The configuration, `ipcrt.toml`, and the policy that its rules make.

Start with model.py, the root table; links.py, brokers.py, stomp.py and rules.py have the larger
ones. loading.py reads the file, editing.py changes it, and policy.py decides who may do what.
"""

from ipcrt._config.links import Link
from ipcrt._config.loading import load, load_accepted, parse, read_bytes
from ipcrt._config.model import Config, LogSettings
from ipcrt._config.rules import Allow

__all__ = ["Allow", "Config", "Link", "LogSettings", "load", "load_accepted", "parse", "read_bytes"]
