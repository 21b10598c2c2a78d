"""Files that earlier releases wrote give what they gave then."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import zarr

import gpukern as gk
from gpukern.formats import versions as stored
from gpukern.learn import KernelClassifier, StringModel
from gpukern.sequences import DNA
from gpukern.strings.kernels import kernel_document
from tests.stored.samples import KERNELS, results_of, write_matrix

FIRST = Path(__file__).parent / "0.1.0"
FILES = [path for path in sorted(FIRST.parent.glob("*.*.*/*")) if path.name != "expected.json"]
FORMATS = {
    "hmm-plain.json": stored.HMM_FORMAT,
    "hmm-semi.json": stored.HMM_FORMAT,
    "genes-textbook.json.gz": stored.GENE_FORMAT,
    "svm-gapped.npz": stored.SVM_FORMAT,
}


def expected_of(path):
    expected = json.loads(path.with_name("expected.json").read_text())
    return expected["records"][path.name.partition("-")[0]], expected["results"][path.name]


def check(path, original=None):
    records, expected = expected_of(original or path)
    for name, found in results_of(path, records).items():
        if np.asarray(found).dtype == float:
            np.testing.assert_allclose(found, expected[name], rtol=1e-9, err_msg=name)
        else:
            assert found == expected[name], name


@pytest.fixture
def renamed(name):
    kind = type(KERNELS[name])
    own, kind.__name__ = kind.__name__, "Renamed"
    yield
    kind.__name__ = own


def header_of(path):
    with np.load(path) as archive:
        return json.loads(archive["header"].tobytes())


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_old_file_gives_its_results(path):
    check(path)


@pytest.mark.parametrize("name", FORMATS)
def test_an_old_file_goes_through_each_migration_in_turn(name, monkeypatch):
    seen = []

    def migration(number):
        return lambda document: seen.append(number) or document

    monkeypatch.setattr(FORMATS[name], "migrations", (*FORMATS[name].migrations, migration(1), migration(2)))
    check(FIRST / name)
    assert seen == [1, 2]


def test_a_migration_starts_from_the_documents_version():
    steps = tuple(lambda document, step=step: document | {"steps": document["steps"] + step} for step in "ab")
    notes = stored.StoredFormat("notes", migrations=steps)
    found = [notes.upgraded({"version": version, "steps": ""}) for version in (1, 2, 3)]
    assert found == [{"version": 3, "steps": steps} for steps in ("ab", "b", "")]
    for version in 0, "1", None, True:
        with pytest.raises(gk.InputError, match="version must be a whole number"):
            notes.upgraded({"version": version})


@pytest.mark.parametrize("name", FORMATS)
def test_a_newer_file_is_refused(name, tmp_path):
    newer, path = {"version": FORMATS[name].version + 1}, tmp_path / name.removesuffix(".gz")
    if name.endswith(".npz"):
        with np.load(FIRST / name) as archive:
            header = json.dumps(header_of(FIRST / name) | newer)
            np.savez(path, **dict(archive) | {"header": np.frombuffer(header.encode(), np.uint8)})
    else:
        with (gzip.open if name.endswith(".gz") else open)(FIRST / name) as file:
            path.write_text(json.dumps(json.load(file) | newer))
    with pytest.raises(gk.InputError, match=f"{path.name}: .* version {newer['version']}, which needs a newer gpukern"):
        results_of(path, [])


def test_a_newer_matrix_is_neither_drawn_nor_replaced(cli):
    records, _ = expected_of(FIRST / "matrix-gapped.zarr")
    write_matrix(records, "gapped", Path())
    assert cli("plot", "heatmap", FIRST / "matrix-gapped.zarr", "-o", "old.png").exit_code == 0
    attributes = zarr.open_array("matrix-gapped.zarr", mode="r+").attrs
    attributes["gpukern"] = attributes["gpukern"] | {"format_version": stored.MATRIX_FORMAT.version + 1}
    assert "needs a newer gpukern" in cli("plot", "heatmap", "matrix-gapped.zarr", "-o", "new.png").stderr
    with pytest.raises(gk.InputError, match="cannot write"):
        write_matrix(records, "gapped", Path())


@pytest.mark.parametrize("name", KERNELS)
def test_a_models_kernel_keeps_its_stored_name_if_its_class_is_renamed(name, tmp_path, renamed):
    model = StringModel.load(old := FIRST / f"svm-{name}.npz")
    assert model.kernel == KERNELS[name]
    model.save(tmp_path / "again.npz")
    assert header_of(tmp_path / "again.npz")["kernel"] == header_of(old)["kernel"]


@pytest.mark.parametrize("name", ["mismatch", "gapped"])
def test_a_matrix_is_written_as_it_was_if_its_kernels_class_is_renamed(name, tmp_path, renamed):
    """The attributes are compared as text, because that text also names an unfinished job."""
    old = FIRST / f"matrix-{name}.zarr"
    write_matrix(expected_of(old)[0], name, tmp_path)
    check(tmp_path / old.name, old)


def test_a_kernel_of_your_own_class_is_stored_by_its_weights(tmp_path):
    @dataclass(frozen=True)
    class Spectrum(gk.Spectrum):
        def _weights(self, size):
            return [4, 1]

    assert kernel_document(Spectrum(4), DNA) == kernel_document(gk.DistanceKernel(4, [4, 1]), DNA)
    model = KernelClassifier(Spectrum(4)).fit(records := ["ACGTAC", "GGGTTT"], [0, 1]).model_
    model.save(tmp_path / "own.npz")
    assert (StringModel.load(tmp_path / "own.npz").scores(records) == model.scores(records)).all()
