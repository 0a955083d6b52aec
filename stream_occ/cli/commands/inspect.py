"""Show what a saved model holds.

It also describes a checkpoint record or a progress record from the service's state topic.
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "model", metavar="FILE", help="made by --save-model, or by `save` in Python"
    )


def run(arguments: argparse.Namespace) -> None:
    """Print the description of the file `arguments.model`."""
    from stream_occ.files.inspection import describe_file

    print("\n".join(describe_file(arguments.model)))
