"""`Queue` and `JoinableQueue`, which stand in for those of multiprocessing."""
