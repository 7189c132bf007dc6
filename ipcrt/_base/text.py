"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Escape whatever could move a cursor, start a line or reorder the text around it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
