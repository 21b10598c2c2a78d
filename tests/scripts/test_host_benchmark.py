import numpy as np

import gpukern as gk
from scripts.benchmarks import host
from scripts.benchmarks.harness import random_sequences


def test_the_ledger_counts_bytes_launches_and_waits():
    def job(gpu):
        a, out = gpu.upload(np.ones((8, 100), np.int8)), gpu.xp.empty((8, 8), np.int32)
        gpu.int8_product(a, a, out)
        wait = gpu.start_download(out)
        out[2:] += 1
        wait()

    run = host.measure(job)
    assert (run.uploaded, run.launches["int8_product"], run.waits, run.waited_for) == (800, 1, 1, 1)
    assert run.launches.total() > 1


def test_a_matrix_job_runs_on_the_hollow_gpu():
    row = host.matrix_row("small", random_sequences(50, 100), gk.Mismatch(5, 1))
    cells, titles = row.split("|"), host.HEADER.splitlines()[0].split("|")
    assert len(cells) == len(titles)
    assert float(cells[titles.index(" a letter, bytes ")]) > 0
