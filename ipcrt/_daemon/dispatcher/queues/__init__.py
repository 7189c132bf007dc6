"""Queues: their kinds, the queues themselves (start there), and their stored definitions."""
