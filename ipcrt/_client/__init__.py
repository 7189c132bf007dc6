"""The app's side. The glue (csrc/python) finishes the usual call, and this package all others.

Lowest first: operation.py (generators that yield where they must wait), `connection`, `messaging`,
and app.py with the blocking app; then `aio`, runtime.py, `queue` and `extended`, which build on it.
"""
