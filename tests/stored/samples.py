"""A small file of each stored format, and what it gives.

A release that changes a format adds a folder here, and never touches the older ones:
    python -m tests.stored.samples tests/stored/0.2.0
"""

import json
import sys
from pathlib import Path

import numpy as np
import zarr

import gpukern as gk
from gpukern.genomics import GeneModel
from gpukern.hmm import Geometric, LengthTable, NegativeBinomial, Smoothed
from gpukern.learn import KernelClassifier, KernelRegressor, StringModel
from tests.genomics.reference import simulated_genome
from tests.hmm.emissions import reference as numbers
from tests.hmm.reference import random_model
from tests.learn.reference import planted

KERNELS = {
    "spectrum": gk.Spectrum(2),  # Its model holds windows, not records.
    "mismatch": gk.Mismatch(4, 1),
    "gapped": gk.Gapped(5, 3, both_strands=True),
    "estimated": gk.EstimatedLmer(6, 4, max_mismatches=6),
    "distance": gk.DistanceKernel(4, [2, 0.5]),
}


def results_of(path, records):
    """What the file gives for these records, as JSON's types."""
    kind = path.name.partition("-")[0]
    if kind == "hmm":
        model = gk.load_model(path)
        return {
            "states": list(model.states),
            "log_likelihood": model.log_likelihood(records).tolist(),
            "path": model.viterbi(records).paths[0].tolist(),
        }
    if kind == "genes":
        genes = gk.find_genes(records, model=GeneModel.load(path))
        return {"starts": genes.starts.tolist(), "ends": genes.ends.tolist(), "scores": genes.scores.tolist()}
    if kind == "svm":
        model = StringModel.load(path)
        return {"scores": (scores := model.scores(records)).tolist(), "predictions": model.predictions(scores).tolist()}
    matrix = zarr.open_array(path, mode="r")
    return {"values": matrix[:].tolist(), "attributes": json.dumps(dict(matrix.attrs))}


def write_matrix(records, name, folder):
    gk.kernel_matrix(records, kernel=KERNELS[name], normalize=name == "gapped", out=folder / f"matrix-{name}.zarr")


def write_models_of_numbers(folder):
    for name, kind in ("gaussian", gk.HMM), ("gamma-poisson", gk.SemiHMM):
        model = numbers.random_model(name, tracks=1, kind=kind)
        model.replace(emissions=model.emissions.replace(titles=["depth"])).save(folder / f"hmm-{name}.json")


def write_samples(folder):
    """The files, and for each kind of them some records to try."""
    random_model(0, 5, symbols=4, silent=1, end=True, order=1, tied=True).save(folder / "hmm-plain.json")
    lengths = [Geometric(6), NegativeBinomial(5, 3), LengthTable([0.2, 0.5, 0.3]), Smoothed.of([3, 4, 4, 9])]
    emissions = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    semi = gk.SemiHMM([0.25] * 4, (1 - np.eye(4)) / 3, emissions, lengths, alphabet=4, states=list("abcd"))
    semi.save(folder / "hmm-semi.json")
    write_models_of_numbers(folder)

    genome = simulated_genome(60)[0]
    for design in "standard", "textbook":
        gk.find_genes([genome], model=design).model.save(folder / f"genes-{design}.json.gz")

    x, y = planted(18, ("GATTACAG", "CCGCGGCC"))
    labels = {"mismatch": np.array(["none", "at", "gc"])[y], "gapped": np.where(y == 1, "bound", "unbound")}
    for name, kernel in KERNELS.items():
        estimator = KernelRegressor(kernel, normalize=False) if name == "spectrum" else KernelClassifier(kernel)
        estimator.fit(x, labels.get(name, y % 2)).model_.save(folder / f"svm-{name}.npz")
    for name in "mismatch", "gapped":
        write_matrix(x[:4], name, folder)
    symbols = np.random.default_rng(1).integers(0, 4, (3, 20)).tolist()
    return {"hmm": symbols, "genes": [genome[:4000]], "svm": planted(4, seed=1)[0], "matrix": x[:4]}


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    records = write_samples(folder)
    results = {path.name: results_of(path, records[path.name.partition("-")[0]]) for path in sorted(folder.iterdir())}
    (folder / "expected.json").write_text(json.dumps({"records": records, "results": results}) + "\n")
