"""The library's speed. Run with `python -m benchmarks.library`."""
