"""The protocol between the dispatchers of linked systems. docs/wire.md describes it.

It does no I/O: `Node` takes frames and the time, and acts through a `Host`.
"""
