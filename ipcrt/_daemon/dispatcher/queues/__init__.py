"""The dispatcher's queues."""
