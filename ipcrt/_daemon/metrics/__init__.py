"""Metrics for Prometheus: exposition.py lists them, and endpoint.py serves them over HTTP."""
