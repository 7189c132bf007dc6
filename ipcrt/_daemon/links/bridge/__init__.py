"""The bridge manager: it authenticates neighbours, and moves frames between them and the lanes."""
