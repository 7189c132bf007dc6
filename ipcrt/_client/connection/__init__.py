"""An app's connection to the dispatcher, and connecting again after a restart.

Start with connection.py. A `Connection` owns the calls on its control socket (calls.py) and its
caches of routes and feeds (routes.py, feeds.py), none of which ever waits. A `Reconnector` holds an
app's current connection, and whatever must outlast one.
"""

from ipcrt._client.connection.calls import Call, Lost
from ipcrt._client.connection.connection import Connection, not_answering
from ipcrt._client.connection.reconnector import Reconnector

__all__ = ["Call", "Connection", "Lost", "Reconnector", "not_answering"]
