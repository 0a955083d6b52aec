"""Run the detector on real sensor data, with no setup.

It learns from the normal rows at the start of the Statlog Shuttle data, which ships with River,
and is then frozen to score the rest.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add nothing to `parser`: the demo has no options."""


def run(arguments: argparse.Namespace) -> None:
    """Run the demo. `arguments` is unused."""
    from stream_occ.cli.shuttle import run_demo

    run_demo()
