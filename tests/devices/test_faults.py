"""A fault put into a shipped .cu file does not get past the emulator."""

import shutil

import pytest

import gpukern as gk
from gpukern.devices import cuda, cuda_source
from tests.emulator.kernels import KernelFault
from tests.strings.definition import by_distance, random_strings

X = random_strings(0, 6, 100, 100)


def is_right(method):
    try:
        matrix = gk.kernel_matrix(X, kernel=gk.Mismatch(5, 1), device="cuda", method=method)
    except KernelFault:
        return False
    return matrix.tolist() == by_distance(X, X, 5, [16, 4, 2], "ACGT")


@pytest.mark.parametrize(
    ("method", "name", "old", "new"),
    [
        ("trie", "trie_dot", "    }\n    __syncthreads();", "    }"),
        ("trie", "trie_dot", "children(trie, node + 1)", "children(trie + 1, node + 1)"),
        ("table", "table_expand", "    __syncthreads();\n\n    // A thread", "    // A thread"),
        ("dense", "count_words", "    __syncthreads();\n\n    const int shift", "    const int shift"),
        ("table", "table_dot", "row >= rows.starts.shape[0]", "row > rows.starts.shape[0]"),
        ("planes", "planes_dot", "__syncthreads();", ""),
    ],
)
def test_a_lost_barrier_or_a_broken_index_fails(emulated_cuda, tmp_path, monkeypatch, method, name, old, new):
    assert is_right(method)
    path = shutil.copytree(cuda_source.FOLDER, tmp_path / "faulty") / f"{name}.cu"
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))
    monkeypatch.setattr(cuda_source, "FOLDER", path.parent)
    monkeypatch.setattr(cuda, "_compiled", cuda._compiled.__wrapped__)
    assert not is_right(method)
