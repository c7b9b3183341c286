"""Benchmarks, users' files and the order of a stream. Nothing here knows a learner."""
