"""The IPCDispatcher: Python for what happens once per connection, route or queue."""
