"""The hooks in conftest.py, run on a generated test suite with a stub for `java`."""

import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import subprocess
import pytest

@pytest.fixture(scope="module")
def broker():
    subprocess.run(["./java"], check=True)

@pytest.fixture
def client(broker): ...

@pytest.fixture(scope="module")
def unlisted_server():
    subprocess.run(["./java"], check=True)

def test_without_server(): ...

def test_indirect_fixture(client): ...

@pytest.mark.server
def test_explicit_marker():
    subprocess.run(["./java"], check=True)

def test_unlisted_fixture(unlisted_server): ...

def test_unmarked_call():
    subprocess.run(["./java"], check=True)
"""


@pytest.fixture
def run_suite(tmp_path):
    (tmp_path / "conftest.py").write_text(Path(__file__).with_name("conftest.py").read_text())
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = server\n")
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "service").mkdir()
    (tmp_path / "service/test_service.py").write_text("def test_directory(): ...\n")
    (tmp_path / "java").write_text("#!/bin/sh\n")
    (tmp_path / "java").chmod(0o755)

    def run(marker_expression):
        command = [sys.executable, "-m", "pytest", "-q", "-m", marker_expression]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


def test_server_marker_follows_directory_and_fixtures(run_suite):
    assert "3 passed, 3 deselected" in run_suite("server")


def test_unmarked_test_fails_if_it_starts_server(run_suite):
    stdout = run_suite("not server")
    assert "1 failed, 1 passed, 3 deselected, 1 error" in stdout
    assert "test_unlisted_fixture starts java" in stdout
    assert "test_unmarked_call starts java" in stdout
