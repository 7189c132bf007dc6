"""The dispatcher's apps."""
