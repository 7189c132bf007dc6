"""The dispatcher's routing."""
