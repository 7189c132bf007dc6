"""What apps, commands and the dispatcher say to each other."""
