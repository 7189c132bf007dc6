"""The STOMP 1.2 listener. Each connection is an app, with the rights of its login."""
