"""The commands. Each is a function: its parameters are the options, its docstring the help."""
