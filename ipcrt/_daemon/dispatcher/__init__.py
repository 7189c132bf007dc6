"""The dispatcher's Python: what happens once for each connection, route, queue or commit.

What happens for each message is in csrc/dispatcher, here called the *core*. Start at system.py,
which builds the parts. From the lowest, the layers are base/, queues/, apps/, routing/, services/,
and then links/ and brokers.py. A part hears from those below it through their `on_*` listeners.
"""
