"""Small whole commands: a first run, which compiles from nothing, and a later one. It needs GPUKERN_DATA.

python -m scripts.benchmarks.startup [PATTERN]
"""

import argparse
import contextlib
import os
import re
import sys
import tempfile
from pathlib import Path

import gpukern as gk
from scripts.benchmarks.harness import data_folder
from scripts.benchmarks.regions import make_inputs, run

_POSITIVES, _MODEL = "data/lsgkm/pos.fa", "data/lsgkm/t2.model.txt"
_HUMAN, _MARKS = "data/human/hg16_ENm002.fa.gz", "data/chromatin/K562_chr11_binary.txt.gz"
COMMANDS = {
    "matrix, DNA (8,1)": f"matrix {_POSITIVES} -k 8 -m 1 -o out.npy",
    "matrix, LS-GKM's kernel": f"matrix {_POSITIVES} --preset lsgkm -o out.npy",
    "matrix, protein (5,1)": "matrix data/protein/scop_1.1.train.fasta.gz -k 5 -m 1 -o out.npy",
    "neighbors": "neighbors data/families/globins45.fa.gz -k 5 -m 1",
    "negatives": "negatives peaks.bed --genome genome.fa",
    "train": f"train {_POSITIVES} data/lsgkm/neg.fa --preset lsgkm -o out.npz",
    "predict": f"predict {_MODEL} {_POSITIVES}",
    "predict --window": f"predict {_MODEL} genome.fa --window 300 --step 10",
    "explain": f"explain {_MODEL} {_POSITIVES}",
    "variants": f"variants few.vcf {_MODEL} --genome genome.fa",
    "hmm score": f"hmm score cpg {_HUMAN}",
    "hmm decode": f"hmm decode cpg {_HUMAN}",
    "hmm decode, with gaps": "hmm decode cpg data/human/hg19_chr19_1-1500000.fa.gz",
    "hmm posterior": f"hmm posterior cpg {_POSITIVES}",
    "hmm fit": f"hmm fit 2 {_POSITIVES} -o out.json",
    "hmm fit, chromatin marks": f"hmm fit 2 {_MARKS} --max-iter 2 -o out.json",
    "cpg": f"cpg {_HUMAN}",
    "genes": "genes data/genomes/mgenitalium_G37.fna.gz",
    "genes --meta": "genes data/genomes/lambda.fna.gz --meta",
    "search": "search data/families/fn3.hmm.gz data/families/globins45.fa.gz",
}


def first_and_later(words: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        first, *later = (run([sys.executable, "-m", "gpukern"], words)[0] for _ in range(4))
    return first, min(later)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("pattern", nargs="?", default="")
    pattern, data = parser.parse_args().pattern, data_folder()
    if data is None:
        parser.error("GPUKERN_DATA must name the data")
    os.environ["PYTHONPATH"], data = str(Path(gk.__file__).parents[1]), data.resolve()
    print("| Command | First run, s | Later, s |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        make_inputs(Path(folder), 1e-3)
        Path(folder, "data").symlink_to(data)
        with contextlib.chdir(folder):
            for name in filter(re.compile(pattern).search, COMMANDS):
                print("| {} | {:.1f} | {:.2f} |".format(name, *first_and_later(COMMANDS[name])), flush=True)


if __name__ == "__main__":
    main()
