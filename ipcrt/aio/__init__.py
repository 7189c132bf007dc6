"""The client for asyncio: the same calls, of which those that can wait are awaited."""

from ipcrt._client.aio.app import App, connect
from ipcrt._client.aio.parts import Loan, Receipt, Transaction

__all__ = ["App", "Loan", "Receipt", "Transaction", "connect"]
