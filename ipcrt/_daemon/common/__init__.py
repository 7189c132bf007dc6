"""What the system's processes share. Start with supervised.py, the frame of each `__main__`."""
