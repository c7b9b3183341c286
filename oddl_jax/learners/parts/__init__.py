"""The four replaceable parts of the expert mixture."""
