"""The STOMP 1.2 listener. Each connection is an app, with the rights of its login.

Start with connection.py, one client's life, and commands.py, what each of its frames does.
Below them are stream.py (the socket), frames.py (the syntax) and translation.py (frames to
messages). listener.py accepts connections.
"""
