from pathlib import Path

import pytest

from stream_occ.cli import build_parser
from stream_occ.serialization.codec import encode_payload
from stream_occ.serialization.payloads import Progress
from tests.engine.streams import create_engine, make_batch, make_noise

FIXTURES = Path(__file__).parent / "format_1"


@pytest.fixture
def run_inspect(capsys):
    def run_command(path):
        arguments = build_parser().parse_args(["inspect", str(path)])
        arguments.run(arguments)
        return capsys.readouterr().out

    return run_command


@pytest.mark.parametrize(
    ("name", "description", "detail"),
    [
        ("context.occ", "A model file", "Context settings: recent=True"),
        ("checkpoint/model-a.bin", "A checkpoint's model record", "'a'  ready  1,500"),
        ("checkpoint/manifest.bin", "A checkpoint manifest", "Keys in the admission queue: 1"),
    ],
)
def test_inspect_describes_format_1_snapshot(run_inspect, name, description, detail):
    output = run_inspect(FIXTURES / name)
    assert output.startswith(f"{description}, in format 1\n")
    assert detail in output


def test_inspect_describes_current_state_records(run_inspect, tmp_path):
    engine = create_engine()
    engine.process(make_batch(make_noise(10)))
    checkpoint = engine.create_checkpoint()
    for data, first_line in [
        (checkpoint.manifest, "A checkpoint manifest, in format 2"),
        (*checkpoint.changed.values(), "A checkpoint's model record, in format 2"),
        (encode_payload(Progress("g", "t", "id", 9, None)), "A progress record, in format 1"),
    ]:
        (tmp_path / "record").write_bytes(data)
        assert run_inspect(tmp_path / "record").splitlines()[0] == first_line
