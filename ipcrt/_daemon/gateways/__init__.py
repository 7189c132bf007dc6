"""Gateways: processes that are apps of the dispatcher, and speak another protocol outwards.

Each is a package whose `__main__` the supervisor runs. One for a broker uses broker_port.py.
"""
