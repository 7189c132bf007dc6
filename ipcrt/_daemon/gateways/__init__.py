"""Gateways: clients of the dispatcher that speak other protocols."""
