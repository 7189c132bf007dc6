"""Stands in for the CPython glue, which is a second module in the file of `ipcrt._core`."""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

try:
    import ipcrt._core as _core
except ModuleNotFoundError as error:
    if error.name == "ipcrt._core":
        error.add_note(
            f"ipcrt's C extension is not built for this Python beside {__file__}. "
            "If that is a clone, run Python in another folder, or `pip install -e .` there."
        )
    raise

_loader = ExtensionFileLoader(__name__, _core.__file__)
sys.modules[__name__] = _loader.create_module(ModuleSpec(__name__, _loader, origin=_core.__file__))
