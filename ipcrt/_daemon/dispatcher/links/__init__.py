"""The dispatcher's side of links: it runs the protocol over its queues, lanes and store."""
