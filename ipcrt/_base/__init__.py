"""What every other layer stands on: the home, names, and calls to the kernel."""
