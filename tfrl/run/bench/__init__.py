"""Benchmarks of the very parts that training uses."""
