"""What the system's processes share: their log, their start and their listeners' bounds."""
