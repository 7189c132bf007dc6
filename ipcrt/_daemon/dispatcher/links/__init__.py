"""The dispatcher's side of links: it runs the protocol over its queues, lanes and store.

Start at `transport`, which drives the protocol's node; `host` is what that node calls.
Messages leave by `transmission` and `spools`, and come in by `intake`. Frames pass through `lanes`.
`receipts` and `inquiries` follow a message after it has arrived; `status` answers the command line.
"""
