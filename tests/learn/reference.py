"""String kernels and their explanations straight from the definitions, and inputs to try them on."""

import numpy as np

from gpukern.sequences import as_alphabet

_COMPLEMENT = str.maketrans("ACGT", "TGCA")


def random_records(n, alphabet="dna", lengths=(12, 30), unknown=0.02, seed=0):
    rng, chosen = np.random.default_rng(seed), as_alphabet(alphabet)
    records = []
    for length in rng.integers(*lengths, n):
        codes = rng.integers(0, chosen.size, length)
        codes[7:][rng.random(length)[7:] < unknown * bool(chosen.unknown_letters)] = chosen.size
        records.append(chosen.decode(codes))
    return records


def planted(n, motifs=("GATTACA",), length=30, alphabet="dna", seed=0):
    """Records of class i hold the i-th motif, counted from 1; those of class 0 hold none."""
    records, labels = (random_records(n, alphabet, (length, length + 9), seed=seed), np.arange(n) % (len(motifs) + 1))
    for i, at in enumerate(np.random.default_rng(seed).integers(0, length - 8, n)):
        motif = ["", *motifs][labels[i]]
        records[i] = records[i][:at] + motif + records[i][at + len(motif) :]
    return records, labels


def windows(record, length, alphabet, both_strands=False):
    """The starts and the letters of the windows without an unknown letter."""
    letters = set(as_alphabet(alphabet).letters)
    strands = [record, record.translate(_COMPLEMENT)[::-1]][: 1 + both_strands]
    found = [(i, s[i : i + length]) for s in strands for i in range(len(s) - length + 1)]
    found = [(i, word) for i, word in found if set(word) <= letters]
    return [i for i, _ in found], np.frombuffer("".join(w for _, w in found).encode(), np.uint8).reshape(-1, length)


def weights_of(kernel, alphabet):
    weights = np.array(kernel.distance_weights(as_alphabet(alphabet)), float)
    return np.pad(weights, (0, kernel.window + 1 - len(weights)))


def weighted_windows(record, kernel, alphabet, both_strands=False):
    """As `windows`, and each one's weight, which it keeps on the other strand."""
    starts, letters = windows(record, kernel.window, alphabet, both_strands)
    forward, n = len(windows(record, kernel.window, alphabet)[0]), len(record) - kernel.window + 1
    places = np.array([*starts[:forward], *(n - 1 - start for start in starts[forward:])])
    peak, half_life = kernel.center_weights or (1, 1)
    return starts, letters, np.minimum(peak, np.floor(peak * 2.0 ** (-abs(n // 2 - places) / half_life)) + 1)


def matrix(x, y, kernel, alphabet="dna", normalize=False):
    weights = weights_of(kernel, alphabet)
    rows = {record: weighted_windows(record, kernel, alphabet)[1:] for record in [*x, *y]}
    columns = {record: weighted_windows(record, kernel, alphabet, kernel.both_strands)[1:] for record in rows}

    def value(a, b):
        return rows[a][1] @ weights[(rows[a][0][:, None] != columns[b][0]).sum(axis=2)] @ columns[b][1]

    values = np.array([[value(a, b) for b in y] for a in x])
    if normalize:
        values /= np.sqrt(np.outer(*([value(a, a) or np.inf for a in side] for side in (x, y))))
    return values
