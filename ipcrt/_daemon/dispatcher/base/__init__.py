"""The event loop (start there), configuration, control connections, quotas, counters and store."""
