"""The client for asyncio, which `ipcrt.aio` exports.

app.py has the calls. They try the glue first (nonblocking.py), and otherwise run an operation in
the caller's task (driver.py), which watcher.py wakes.
"""
