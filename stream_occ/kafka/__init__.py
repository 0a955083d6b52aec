"""Every call to kafka-python. None of its types or exceptions leave this package.

Only `workarounds` uses the library's internals. The other modules use its public API.
"""
