"""Time the library against its peers and across workloads, and print Markdown tables.

Random Cut Forest needs a JDK and Maven.
"""

import argparse
import os
import platform
from importlib.metadata import version

from threadpoolctl import threadpool_limits

from benchmarks.library import keys, long_run, peers, sweeps

SECTIONS = {
    "long_run": long_run.print_report,  # first: memory freed by the others could hide a leak
    "peers": peers.print_report,
    "sweeps": sweeps.print_report,
    "keys": keys.print_report,
}


def main() -> None:
    """Print the environment, and then every section or the one named by `--only`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, help="run one section")
    section = parser.parse_args().only
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "river", "scikit-learn"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()},")
    print(f"{libraries}. Times are CPU times of one thread.")
    with threadpool_limits(1):
        for name in [section] if section else SECTIONS:
            SECTIONS[name]()


main()
