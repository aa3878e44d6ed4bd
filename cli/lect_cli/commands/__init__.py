"""The subcommands. Each module holds one, as a function of the same name."""
