"""One module a command. Each defines `command`; its docstring is the help text."""
