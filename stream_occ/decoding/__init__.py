"""Bytes to batches: the `Deserializer` protocol, its JSON implementation, field selection and
timestamp parsing.
"""
