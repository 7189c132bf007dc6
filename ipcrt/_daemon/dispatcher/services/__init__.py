"""The dispatcher's services."""
