"""The `stream-occ` command.

Command modules import heavy libraries inside `run`, so that `--help` is fast.
"""

import argparse
import gc
import importlib
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from stream_occ import __version__
from stream_occ.cli import commands
from stream_occ.errors import UserError


def build_parser() -> argparse.ArgumentParser:
    """Return the argument parser, with a subcommand for each module in `commands`."""
    parser = argparse.ArgumentParser(
        prog="stream-occ", description="Detect outliers in a file or a Kafka topic."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module_info in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module_info.name}")
        summary = (command.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(
            module_info.name, help=summary, description=command.__doc__
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status."""
    arguments = build_parser().parse_args(argv)
    # Both cut start-up time: nothing uses BLAS, and imports allocate many long-lived objects.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    try:
        return arguments.run(arguments) or 0
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Keep the flush at exit from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        print(f"stream-occ: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        gc.freeze()  # skips garbage collection at exit
