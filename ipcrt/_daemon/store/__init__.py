"""Persistent messages and declared queues, in SQLite. docs/store.md describes the format.

Start with `writer`. Each line uses only those before it:

    wal, tables, stamp, database, last_commit     the files, and what is in them
    open_files, commits, space, writer, reader    a running dispatcher's use of them
    checks, backup, loss                          a start, and the operator's commands
"""
