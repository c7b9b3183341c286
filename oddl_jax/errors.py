"""The one error that users are meant to read."""


class OddlError(ValueError):
    """Bad input, settings or stored data. The command line prints it without a traceback."""
