"""Connected apps, their arenas, and the handling of their requests. Start at lifecycle.py."""
