"""The study folder: resuming after any interruption, refusals, and the stored format."""

import csv
import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from jdistest.simulate import load, load_replicates, read_config, run, store
from tests.simulate.parts import describe, shifted, simulated_test, small_study

VERSION_1 = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    run(small_study(), folder)
    return (folder / "results.csv").read_bytes()


def chunk_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("chunks/*/*.npz")}


def interrupt(folder, at=0.6, **changes):
    def progress(share, activity):
        if share >= at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(small_study(**changes), folder, progress=progress)


@pytest.mark.parametrize("chunk_size", [100, 37, None])
def test_a_resumed_study_keeps_its_chunks_and_gives_the_same_bytes(chunk_size, tmp_path, expected):
    interrupt(tmp_path)
    kept = chunk_times(tmp_path)
    assert len(kept) == 5 and not (tmp_path / "results.csv").exists()
    with pytest.raises(ValueError, match="unfinished"):
        load(tmp_path)
    results = run(small_study(chunk_size=chunk_size, title="Renamed"), tmp_path)
    assert (tmp_path / "results.csv").read_bytes() == expected
    assert kept.items() <= chunk_times(tmp_path).items()
    assert load(tmp_path) == results


@pytest.mark.parametrize("writes", range(11))
def test_a_disk_that_fills_at_any_write_loses_nothing(writes, tmp_path, expected, monkeypatch):
    room = iter(range(writes))

    def flush(descriptor):
        if next(room, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="same command resumes"):
        patch.setattr(os, "fsync", flush)
        run(small_study(), tmp_path)
    assert len(chunk_times(tmp_path)) == min(max(writes - 1, 0), 8)
    assert not list(tmp_path.rglob("*.partial"))
    run(small_study(), tmp_path)
    assert (tmp_path / "results.csv").read_bytes() == expected


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:300], lambda b: b[:400] + b"\xff" * 8 + b[408:]]
)
def test_a_damaged_chunk_is_computed_again(damage, tmp_path, expected):
    run(small_study(), tmp_path)
    chunk = tmp_path / "chunks/0001/0000000200.npz"
    chunk.write_bytes(damage(chunk.read_bytes()))
    run(small_study(), tmp_path)
    assert (tmp_path / "results.csv").read_bytes() == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed = 0, not 1"),
        ({"replicates": 500}, "replicates = 400, not 500"),
        ({"grid": {"shift": [0.25, 0.0]}}, "grid"),
        ({"precision": "float64"}, "precision = float32, not float64"),
        ({"procedure": lambda data: describe(data * 1.01)}, "other functions"),
    ],
)
def test_another_study_is_refused_and_changes_nothing(changes, message, tmp_path):
    interrupt(tmp_path)
    before = (tmp_path / "manifest.json").read_bytes(), chunk_times(tmp_path)
    with pytest.raises(ValueError, match=message):
        run(small_study(**changes), tmp_path)
    assert ((tmp_path / "manifest.json").read_bytes(), chunk_times(tmp_path)) == before


def test_a_second_run_at_the_same_time_is_refused(tmp_path, expected):
    refusals = []

    def progress(share, activity):
        if share == 0.25:
            with pytest.raises(ValueError, match="another run is using") as refusal:
                run(small_study(), tmp_path)
            refusals.append(refusal)

    run(small_study(), tmp_path, progress=progress)
    assert refusals and (tmp_path / "results.csv").read_bytes() == expected


@pytest.mark.parametrize("name", ["results.csv", "manifest.json", "figure-1.png"])
def test_other_peoples_files_are_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("[1]")
    for target in [tmp_path, tmp_path / name]:
        with pytest.raises(ValueError, match="folder"):
            run(small_study(), target)
    assert (tmp_path / name).read_text() == "[1]"


def test_the_manifest_describes_each_run(tmp_path):
    interrupt(tmp_path, seed=5)
    run(small_study(seed=5), tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["seed"]) == (1, 5)
    assert manifest["config"]["grid"] == {"shift": [0.0, 0.25]}
    cut, finished = manifest["runs"]
    assert cut["seconds"] is None and finished["seconds"] >= max(finished["cell_seconds"])
    assert {"jdistest", "jax", "numpy"} <= finished["versions"].keys() and finished["devices"]


def test_text_cannot_become_a_formula(tmp_path):
    labels = ["=1+1", "+A1", "-2", "@SUM(A1)", " =1", "\t=1", "a,\r=b", "plain"]
    grid = {"=axis": {label: {} for label in labels}, "shift": [-0.5]}
    results = run(small_study(grid=grid), tmp_path)
    with (tmp_path / "results.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header[0] == "'=axis"
    assert [row[0] for row in rows] == ["'" + label for label in labels[:6]] + labels[6:]
    assert {row[1] for row in rows} == {"-0.5"} and results["=axis"].tolist() == labels


def test_a_folder_of_format_1_opens_and_resumes(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "study")
    stored, table = load(folder), (folder / "results.csv").read_bytes()
    assert stored["distance"].tolist() == [0.0, 0.1] and stored.outcomes == ["error", "best", "tie"]
    assert load_replicates(folder, 1)["tie"].mean() == stored.rows[1]["tie"]
    (folder / "results.csv").unlink()
    assert run(read_config(folder / "study.toml"), folder) == stored
    assert (folder / "results.csv").read_bytes().splitlines() == table.splitlines()


@pytest.mark.parametrize("procedure", [describe, lambda data: np.mean(data)])
def test_functions_whose_digest_cannot_be_compared_must_give_the_stored_replicates(
    procedure, tmp_path
):
    results = run(small_study(procedure=procedure), tmp_path)
    store.write_manifest(tmp_path, store.read_manifest(tmp_path) | {"functions": "0" * 64})
    (tmp_path / "chunks/0001/0000000200.npz").unlink()
    for other in [lambda data: procedure(data * 1.01), lambda data: {"other": data[0]}]:
        with pytest.raises(ValueError, match="other functions"):
            run(small_study(procedure=other), tmp_path)
    assert run(small_study(procedure=procedure), tmp_path) == results


def test_a_numpy_scenario_that_shared_its_null_in_an_earlier_release_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "shared_null", tmp_path / "study")
    stored = load(folder)
    (folder / "chunks/0001/0000000000.npz").unlink()
    settings = {"procedure": simulated_test, "replicates": 20}
    with pytest.raises(ValueError, match="other functions"):
        run(small_study(scenario=lambda rng, shift: rng.random(1) / 2, **settings), folder)
    study = small_study(scenario=lambda rng, shift: rng.random(1) + shift, **settings)
    assert run(study, folder).rows[0] == stored.rows[0]
    assert "reject:strict" in load_replicates(folder, 0).dtype.names
    assert len(load_replicates(folder, 1)) == 20


def test_any_flipped_bit_is_seen_or_harmless(tmp_path):
    chunk = np.rec.fromarrays([np.arange(3.0)], names="value")
    store.write_chunk(tmp_path, 0, chunk, "digest")
    content = (path := tmp_path / "0000000000.npz").read_bytes()
    for place in [*range(70), *range(len(content) - 150, len(content))]:
        for bit in 1, 8, 64:
            path.write_bytes(content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :])
            assert [each.tolist() for each, _ in store.read_chunks(tmp_path)] in (
                [],
                [chunk.tolist()],
            )


@pytest.mark.parametrize("first", [0, 200, 300])
def test_part_of_a_row_is_never_loaded_as_the_whole(tmp_path, first):
    run(small_study(), tmp_path)
    (tmp_path / f"chunks/0001/{first:010d}.npz").write_bytes(b"PK")
    with pytest.raises(ValueError, match=f"only {first} of 400"):
        load_replicates(tmp_path, 1)
    assert len(load_replicates(tmp_path, 0)) == 400


def test_a_row_that_an_earlier_release_left_unfinished_starts_again(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "study")
    (folder / "chunks/0001/0000000020.npz").unlink()
    before = chunk_times(folder)
    run(read_config(folder / "study.toml"), folder)
    kept = before.items() & chunk_times(folder).items()
    assert sorted(path.parent.name for path, _ in kept) == ["0000", "0000"]
    assert len(load_replicates(folder, 1)) == 40


def test_a_search_does_not_mix_sizes_from_two_programs(tmp_path):
    study = small_study(
        scenario=lambda key, samples: shifted(key, samples / 100),
        procedure=lambda data: {"enough": data[0] > 1},
        grid={},
        search={"outcome": "enough"},
    )
    results = run(study, tmp_path)
    lost, *others = sorted(tmp_path.glob("chunks/*"))
    store.clear(lost)
    for cell in others:
        stale = load_replicates(tmp_path, 0, int(cell.name[5:]))
        stale["enough"][::10] ^= True
        store.write_chunk(cell, 0, stale, "an earlier program")
    assert run(study, tmp_path) == results


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": "jdistest study", "format_version": 2}')
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        load(tmp_path)
