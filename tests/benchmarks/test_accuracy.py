"""The accuracy benchmark's loading and means, without its peers."""

import numpy as np
import pytest

from benchmarks import accuracy


def write_table(path, rng, row_count=1000, shift=20):
    labels = rng.random(row_count) < 0.02
    path.parent.mkdir(exist_ok=True)
    np.savez(path, X=rng.normal(size=(row_count, 3)) + shift * labels[:, None], y=labels)


def test_load_tables_truncates_all_but_smtp(rng, tmp_path):
    for name in ("http", "smtp"):
        write_table(tmp_path / f"{name}.npz", rng, 20_001)
    row_counts = {name: len(table.rows) for name, table in accuracy.load_tables(tmp_path).items()}
    assert row_counts == {"http": 20_000, "smtp": 20_001}


def test_load_tables_rejects_empty_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.npz file"):
        accuracy.load_tables(tmp_path)


def test_main_reports_validation_mean_and_overall_mean(rng, tmp_path, capsys):
    tuning, validation = tmp_path / "tuning", tmp_path / "validation"
    write_table(tuning / "a.npz", rng)
    write_table(tuning / "b.npz", rng)
    write_table(validation / "c.npz", rng, shift=0)
    accuracy.main([str(tuning), "--validation", str(validation), "--no-peers"])
    stdout = capsys.readouterr().out
    results = accuracy.evaluate_directory(tuning, clean=True)
    results |= accuracy.evaluate_directory(validation, clean=True)
    assert results["a"].roc_auc > 0.99
    for label, expected in {
        "mean of 1 validation sets": results["c"],
        "mean of all 3": accuracy.compute_mean(results.values()),
    }.items():
        assert f"| {label} | {expected.roc_auc:.3f} / {expected.average_precision:.3f} |" in stdout
