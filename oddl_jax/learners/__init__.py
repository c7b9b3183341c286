"""Learners: pure functions over an immutable state."""
