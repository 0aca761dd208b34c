"""Benchmarks of the engine: `python -m marc_engine.bench`."""
