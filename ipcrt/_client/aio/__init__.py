"""The client for asyncio, which `ipcrt.aio` exports."""
