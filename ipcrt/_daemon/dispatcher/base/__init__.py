"""The dispatcher's base."""
