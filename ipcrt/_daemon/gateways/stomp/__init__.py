"""The STOMP 1.2 listener. Each connection is an app, with the rights of its login.

Start with connection.py, one client's life, and commands.py, what each of its frames does.
Below them are stream.py (the socket), frames.py (the syntax), translation.py (frames to messages)
and client.py (the app). listener.py accepts connections.
"""
