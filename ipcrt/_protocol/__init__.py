"""What apps, commands and the dispatcher exchange, apart from the lanes.

Start with control.py, the messages on the control socket, which packets.py carries and admin.py
sends for commands. settings.py, origin.py and counters.py define data that both sides read.
"""
