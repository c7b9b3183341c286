"""The mathematics: small pure functions over arrays."""
