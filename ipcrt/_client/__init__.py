"""The app's side: operations that never wait, and the drivers that wait for them."""
