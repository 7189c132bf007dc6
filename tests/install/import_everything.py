"""Loads the modules that the demo does not, so that a missing or too old library shows."""

import importlib
import pkgutil

import ipcrt

LEFT_OUT = "ipcrt.__main__", "ipcrt._client.arrays"  # One would run; one needs the user's NumPy.
EXTRAS = "ipcrt._daemon.gateways.rabbitmq."

for module in pkgutil.walk_packages(ipcrt.__path__, "ipcrt."):
    if module.name not in LEFT_OUT and not module.name.startswith(EXTRAS):
        importlib.import_module(module.name)
