"""The sm_90 instructions that an HMM's likelihood takes for each symbol, which needs no GPU.

A warp's machine code is run on records of two lengths (`tests/emulator/sass.py`), and the results are checked against
the CPU's. The figure is the difference in instructions issued, over the difference in symbols. It needs NVRTC and
nvdisasm, which the dev extra has.

python -m scripts.benchmarks.instructions [PATTERN]     the rows whose names match the regular expression
"""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

import gpukern as gk
from gpukern.devices import cuda
from gpukern.hmm.plain.layouts import layout_for
from gpukern.sequences import as_sequences
from scripts.benchmarks.hmm import dense_model, generated_profile
from tests.emulator import cupy, emulated_gpu, sass

SHORT, LONG = 16, 32  # They differ by whole words of observations, and whole periods of rescaling.
STEPS = 2, 4, 8, 16, 32, 64, 128, 512  # After these numbers of states the layout changes, or needs another pass.


def with_silent_state(model: gk.HMM) -> gk.HMM:
    """The model and a silent state that every emitting one can enter, and be reached from."""
    emits = ~np.isin(np.arange(len(model.states)), model.silent)
    moves = np.block(
        [[model.transitions * (1 - 0.01 * emits[:, None]), 0.01 * emits[:, None]], [emits / emits.sum(), 0]]
    )
    end = None if model.end is None else np.append(model.end * (1 - 0.01 * emits), 0)
    emissions, silent = np.vstack([model.emissions, model.emissions[0]]), [*model.silent, len(emits)]
    return gk.HMM(np.append(model.start, 0), moves, emissions, model.alphabet, end=end, silent=silent)


def models() -> Iterator[tuple[str, Callable[[], gk.HMM]]]:
    for states in STEPS:
        yield f"{states} states", functools.partial(dense_model, states)
        yield f"{states + 1} states", functools.partial(dense_model, states + 1)
        yield f"{states} states and a silent one", lambda states=states: with_silent_state(dense_model(states))
    yield "CpG model", lambda: gk.load_model("cpg")
    for columns in 20, 260, 600:
        yield f"profile of {columns} columns", functools.partial(generated_profile, columns)
    yield "profile of 260 columns and a silent hub", lambda: with_silent_state(generated_profile(260))


def instructions(model: gk.HMM) -> float:
    chunks, counts = layout_for(model._graph).chunks, []
    for length in SHORT, LONG:
        codes = np.random.default_rng(0).integers(0, model.alphabet.size, (chunks, length))
        batch = as_sequences(codes, model.alphabet)
        sass.issued.clear()
        with (
            mock.patch.object(cupy, "RawKernel", sass.RawKernel),
            mock.patch.object(cuda, "_compiled", cuda._compiled.__wrapped__),
        ):
            found = model.log_likelihood(batch, device=emulated_gpu())
        np.testing.assert_allclose(found, model.log_likelihood(batch, device="cpu"), rtol=1e-12)
        counts.append(sass.issued.total())
    return (counts[1] - counts[0]) / (chunks * (LONG - SHORT))


def main(pattern: str = "") -> None:
    print("| Model | Layout | Chunks a warp | Instructions a symbol | Estimate for `auto` |\n|---|---|--:|--:|--:|")
    for title, make in models():
        if re.search(pattern, title):
            model = make()
            layout = layout_for(model._graph)
            name = "registers" if layout.registers else "tape" if layout.tape else "tiles"
            estimate = model._cost_of_states().instructions / layout.chunks
            print(f"| {title} | {name} | {layout.chunks} | {instructions(model):,.1f} | {estimate:,.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
