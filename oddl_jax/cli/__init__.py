"""The `oddl` command."""
