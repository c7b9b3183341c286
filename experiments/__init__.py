"""Sweeps, benchmarks and their recorded results. Not part of the wheel."""
