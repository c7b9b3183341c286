"""Driving, storing and scoring a learner."""
