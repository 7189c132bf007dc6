"""The protocol between the dispatchers of linked systems. docs/wire.md describes it.

It does no I/O. Start at `node`, which takes frames and acts through the `Host` of `host`. It sends
through `channels` (of `outbound` streams), receives through `receiver` (of `inbound` streams), and
forwards through `transit`. Those three share `greetings` and `neighbours`.
"""
