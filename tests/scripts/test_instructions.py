import pytest


def test_machine_code_gives_the_likelihood_within_its_budget(emulated_cuda):
    if not pytest.importorskip("cuda.pathfinder").find_nvidia_binary_utility("nvdisasm"):
        pytest.skip("nvdisasm is not installed")
    from scripts.benchmarks.instructions import dense_model, instructions

    assert 16 * 16 / 32 < instructions(dense_model(16)) <= 40  # It also compares the result with the CPU's.
