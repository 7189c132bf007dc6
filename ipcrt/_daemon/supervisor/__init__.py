"""The process that holds a home's lock and socket, and keeps its other processes running.

Start with loop.py. process_table.py says which processes run, and child.py restarts each.
trigger_runner.py is a process of its own, which the dispatcher starts.
"""
