"""LS-GKM's models as ours, and ours as LS-GKM's.

It scores Σ coefficient × K̂(x, sv) − rho with the normalised K̂, or with its RBF. The scale of the weights cancels.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukern.checks import real_number
from gpukern.devices import CpuDevice
from gpukern.errors import InputError
from gpukern.formats import LsgkmModel
from gpukern.learn.storage import StoredModel
from gpukern.sequences import DNA, Ragged, Sequences, cut, gather_spans, offsets_of, segments_of
from gpukern.strings import EstimatedLmer, Gapped, Kernel, Problem, Spectrum, row_norms

_LONGEST_WINDOW = 12
_CLASSIFIERS, _REGRESSORS = ("c_svc", "nu_svc"), ("epsilon_svr", "nu_svr")


class _KernelType(NamedTuple):
    truncated: bool | None  # Of estimated l-mers; None for counts of gapped words.
    centered: bool
    rbf: bool


_KERNEL_TYPES = {
    "gkm_cnt": _KernelType(truncated=None, centered=False, rbf=False),
    "gkm_estfull": _KernelType(truncated=False, centered=False, rbf=False),
    "gkm_esttrunc": _KernelType(truncated=True, centered=False, rbf=False),
    "gkmrbf": _KernelType(truncated=True, centered=False, rbf=True),
    "wgkm": _KernelType(truncated=True, centered=True, rbf=False),
    "wgkmrbf": _KernelType(truncated=True, centered=True, rbf=True),
    "gkm_cnt_rbf": _KernelType(truncated=None, centered=False, rbf=True),  # Only in a fork of LS-GKM.
}


def _lengths(kernel: Kernel, support: Sequences, host: CpuDevice) -> np.ndarray:
    """sqrt(K(sv, sv)) for each of the support; infinite for one without a window."""
    return np.sqrt(row_norms(Problem.of(kernel, support, None, host), host))


def from_lsgkm(found: LsgkmModel, host: CpuDevice) -> StoredModel:
    header, coefficients, support = found
    for key, known in ("svm_type", _CLASSIFIERS + _REGRESSORS), ("kernel_type", _KERNEL_TYPES):
        if header[key] not in known:
            raise InputError(f"the {key} is {header[key]!r}, which is not one of {', '.join(known)}")
    classes = np.array(header["label"][::-1]) if header["svm_type"] in _CLASSIFIERS else None
    if header.get("nr_class", 2) != 2 or (classes is not None and len(classes) != 2):
        raise InputError("the model does not have two classes, as LS-GKM's do")
    truncated, centered, rbf = _KERNEL_TYPES[header["kernel_type"]]
    sizes = header["L"], header["k"], header["d"]
    options: dict[str, Any] = {"both_strands": not header.get("norc")}
    if centered:
        options["center_weights"] = header["M"], header["H"]
    kernel = Gapped(*sizes, **options) if truncated is None else EstimatedLmer(*sizes, truncated=truncated, **options)
    kernel.distance_weights(DNA)  # Refuses a window that is too long.
    gamma = real_number("gamma", header["gamma"], above=True) if rbf else None
    coefficients = coefficients if rbf else coefficients / _lengths(kernel, support, host)
    return StoredModel(kernel, True, support, coefficients[:, None], np.array([-header["rho"]]), classes, gamma)


def _refusal(cause: str) -> InputError:
    return InputError(f"this model cannot be saved in LS-GKM's format, which {cause}; end the name in .npz")


def lsgkm_header(model: StoredModel) -> dict[str, Any]:
    """An error if LS-GKM could not give the model's scores. The coefficients play no part in that."""
    kernel, support = model.kernel, model.support
    if support.alphabet != DNA or len(model.intercepts) > 1 or not model.normalize:
        raise _refusal("is for normalised models of DNA, with numbers or two classes")
    if not isinstance(kernel, Spectrum | Gapped | EstimatedLmer) or not 2 <= kernel.window <= _LONGEST_WINDOW:
        raise _refusal(f"has only gapped and estimated kernels, with windows of 2 to {_LONGEST_WINDOW} letters")
    wanted = _KernelType(getattr(kernel, "truncated", None), bool(kernel.center_weights), model.gamma is not None)
    if (name := next((name for name, kind in _KERNEL_TYPES.items() if kind == wanted), None)) is None:
        raise _refusal("has centre weights and the RBF only for the truncated estimated kernel")
    radius, gaps = len(kernel.distance_weights(DNA)) - 1, kernel.window - kernel.k
    if radius > gaps:
        raise _refusal(f"needs max_mismatches (-d) to be at most l − k = {gaps}")
    if wanted.rbf and (support.codes.max() == DNA.size or support.lengths.min() < kernel.window):
        raise _refusal("cannot hold an RBF's record that is shorter than the window or has an unknown letter")
    header: dict[str, Any] = {"svm_type": "epsilon_svr", "kernel_type": name, "rho": 0 - model.intercepts[0]}
    header |= {"L": kernel.window, "k": kernel.k, "d": radius}
    if model.classes is not None:
        header |= {"svm_type": "c_svc", "label": [1, -1]}
    if not kernel.both_strands:  # gkmexplain refuses this line, so it is left out where it can be.
        header["norc"] = 1
    if kernel.center_weights:
        header["M"], header["H"] = kernel.center_weights
    return header | ({"gamma": model.gamma} if wanted.rbf else {})


def _known_pieces(model: StoredModel) -> tuple[Sequences, np.ndarray]:
    """A linear model's support without unknown letters, which LS-GKM would read as A, and the pieces' coefficients.

    A record is the sum of its runs of known letters. With centre weights, it is the sum of its single windows.
    """
    support, overlap = model.support, model.kernel.window - 1
    runs = segments_of(Ragged(support.codes < DNA.size, support.offsets))
    records, starts, ends, _ = (part[runs.values & (runs.ends - runs.starts > overlap)] for part in runs)
    starts, sizes, coefficients = starts + support.offsets[records], ends - starts, model.coefficients[records, 0]
    if (weights := model.kernel.position_weights(support)) is not None:
        whole = sizes == support.lengths[records]
        owners, starts, ends = cut(starts, starts + sizes - overlap, np.where(whole, 1, sizes - overlap))
        shares = np.where(whole[owners], 1, weights[starts] / weights.max())  # A single window has the top weight.
        sizes, coefficients = ends + overlap - starts, coefficients[owners] * shares
    return Sequences(gather_spans(support.codes, starts, sizes), offsets_of(sizes), DNA), coefficients


def to_lsgkm(model: StoredModel, host: CpuDevice) -> LsgkmModel:
    header, support, coefficients = lsgkm_header(model), model.support, model.coefficients[:, 0]
    if model.gamma is None:
        support, coefficients = _known_pieces(model)
        coefficients = coefficients * _lengths(model.kernel, support, host)
    used = np.flatnonzero(coefficients) if coefficients.any() else np.arange(1)
    return LsgkmModel(header, coefficients[used], support[used])
