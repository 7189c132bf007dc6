"""What every other layer uses. Start with home.py, the folder of a system, and names.py.

processes.py, signals.py and exit_codes.py say how a system's processes start and end; kernel.py,
cgroups.py and owner.py ask things of Linux.
"""
