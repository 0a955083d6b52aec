"""The disk cache and bounds checks. Each run is a new process, because Numba configures once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMPILATION_NOTICE = "stream-occ is compiling"

INTERNAL_MODULE = """
from stream_occ.jit.decorators import jit_internal

@jit_internal
def get_item(values, index):
    return values[index] * {factor}
"""
# Index 2 is outside the view but inside the allocation, so the unchecked read is safe.
ENTRY_MODULE = """
import numpy as np
from internal import get_item
from stream_occ.jit.decorators import jit_entry

@jit_entry
def read_item(values, index):
    return get_item(values, index)

print(read_item(np.array([1, 2, 3])[:2], 2))
"""


@pytest.fixture
def run_program(tmp_path):
    (tmp_path / "internal.py").write_text(INTERNAL_MODULE.format(factor=1))
    (tmp_path / "entry.py").write_text(ENTRY_MODULE)

    def run(**variables):
        defaults = {
            "PYTHONPATH": str(ROOT),
            "PYTHONDONTWRITEBYTECODE": "1",
            "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
            "NUMBA_BOUNDSCHECK": "0",
        }
        command, environment = [sys.executable, "entry.py"], os.environ | defaults | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_cache_is_reused_until_an_inlined_module_changes(run_program, tmp_path):
    first, second = run_program(), run_program()
    (tmp_path / "internal.py").write_text(INTERNAL_MODULE.format(factor=10))
    third = run_program()
    assert [run.stdout for run in (first, second, third)] == ["3\n", "3\n", "30\n"]
    compiled = [COMPILATION_NOTICE in run.stderr for run in (first, second, third)]
    assert compiled == [True, False, True]


def test_unusable_cache_directory_is_a_miss(run_program, tmp_path):
    (tmp_path / "file").touch()
    result = run_program(NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert (result.returncode, result.stdout) == (0, "3\n")


def test_boundscheck_raises_in_internal_function_despite_unchecked_cache(run_program):
    assert run_program().stdout == "3\n"
    checked = run_program(NUMBA_BOUNDSCHECK="1")
    assert checked.returncode == 1
    assert checked.stderr.splitlines()[-1].startswith("IndexError")
