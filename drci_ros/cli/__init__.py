"""The `drci` command line, with one module for each subcommand."""
