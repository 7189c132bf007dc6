"""The client for asyncio: the same calls, of which those that can wait are awaited."""

from ipcrt._client.aio.app import App, connect
from ipcrt._client.aio.handles import Loan, Receipt, Transaction

__all__ = ["App", "Loan", "Receipt", "Transaction", "connect"]

for _name in __all__:
    globals()[_name].__module__ = __name__  # for reprs and tracebacks
