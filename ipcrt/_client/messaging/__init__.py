"""What each call of an app does when the glue cannot finish it, written once for every client.

Each is an operation (see operation.py) on a reconnector or a connection. Start with sending.py and
receiving.py.
"""
