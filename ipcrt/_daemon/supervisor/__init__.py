"""The process that holds a home's lock and socket, and keeps its other processes running."""
