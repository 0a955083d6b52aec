"""Send readings from simulated pumps to the input topic.

Periodically one pump has a fault, which is reported on standard error. Each record names its pump
in the field "sensor", so run the service with that key.
"""

import argparse
import signal
import sys
import time

from stream_occ.cli import options
from stream_occ.errors import UserError

MAX_SENSORS = 100_000
PARTITION_COUNT = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    options.add_config_option(parser)
    parser.add_argument("--sensors", type=int, default=20, metavar="N", help="pumps (default: 20)")
    parser.add_argument(
        "--rate", type=int, default=10, metavar="N", help="readings/s per pump (default: 10)"
    )
    parser.add_argument(
        "--readings", type=int, metavar="N", help="readings per pump (default: unlimited)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed")


def run(arguments: argparse.Namespace) -> None:
    """Send `arguments.rate` readings a second for each of `arguments.sensors` pumps."""
    import msgspec

    from stream_occ.kafka.input_producer import InputProducer
    from stream_occ.simulation import simulate_pumps

    _validate_arguments(arguments)
    kafka = options.build_settings(arguments).kafka
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # flushes the producer on exit
    with InputProducer(kafka, partition_count=PARTITION_COUNT) as producer:
        print(f"{arguments.sensors} pumps are reporting to {kafka.input_topic}", file=sys.stderr)
        start_time, fault = time.monotonic(), None
        for step_index, step in enumerate(simulate_pumps(arguments.sensors, arguments.seed)):
            if step_index == arguments.readings:
                break
            time.sleep(max(0.0, start_time + step_index / arguments.rate - time.monotonic()))
            if step.fault != fault:
                fault = step.fault
                print(f"{fault.sensor}: {fault.name}" if fault else "repaired", file=sys.stderr)
            now_ms = int(1000 * time.time())
            for reading in step.readings:
                producer.send(msgspec.json.encode(reading), str(reading["sensor"]).encode(), now_ms)


def _validate_arguments(arguments: argparse.Namespace) -> None:
    if not 1 <= arguments.sensors <= MAX_SENSORS:
        raise UserError(f"--sensors must be from 1 to {MAX_SENSORS:,}")
    for name, minimum in {"rate": 1, "readings": 1, "seed": 0}.items():
        if (value := getattr(arguments, name)) is not None and value < minimum:
            raise UserError(f"--{name} must be at least {minimum}")
