"""Persistent messages and declared queues, in SQLite. docs/store.md describes the format."""
