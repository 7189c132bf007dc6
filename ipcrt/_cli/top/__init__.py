"""`ipcrt top`: `activity` reads, `tables` chooses columns, `screen` draws and `live` runs it."""
