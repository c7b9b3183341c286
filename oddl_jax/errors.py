"""The one error and the one warning that users are meant to read."""

import warnings


class OddlError(ValueError):
    """Bad input, settings or stored data. The command line prints it without a traceback."""


def warn(message: str) -> None:
    """Says that something was ignored or assumed. The command line prints the message alone."""
    warnings.warn(message, UserWarning, stacklevel=2)
