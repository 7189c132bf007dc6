"""Which queue an address means, and the routes and feeds that follow. Start at resolver.py."""
