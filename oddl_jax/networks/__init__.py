"""Flax modules and input transforms. Nothing here knows a learner."""
