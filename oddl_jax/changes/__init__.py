"""Alerts: when a stream changed, and how. They run on the host, beside any drift learner."""
