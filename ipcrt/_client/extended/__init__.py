"""What commands and gateways may do with the client, beyond its public interface.

`messages` reads and answers a message, `blocking` opens and closes an app, and `aio` is the app of
a gateway. Nothing outside `ipcrt._client` uses a private attribute of an app or a message.
"""
