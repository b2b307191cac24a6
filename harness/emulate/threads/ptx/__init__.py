"""PTX for the engine. Each family of instructions is a module with a table of its forms."""
