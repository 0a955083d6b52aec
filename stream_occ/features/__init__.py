"""Converts in-memory values (dicts, data frames and arrays) to tables of floats."""
