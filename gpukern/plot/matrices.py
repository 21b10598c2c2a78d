"""Pictures of a kernel matrix: a clustered heat map, and kernel PCA."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from scipy.cluster import hierarchy
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.spatial.distance import squareform

from gpukern.checks import whole_number
from gpukern.devices import DeviceLike
from gpukern.errors import InputError
from gpukern.plot.figures import COLOURS, axes, class_colours, legend, plain
from gpukern.sequences import as_sequences, in_record_order
from gpukern.strings import Kernel, kernel_matrix, kernel_operator

_NAMED_RECORDS = 50  # A heat map of more records leaves their names out.
_PCA_RECORDS = 5000  # The most that are taken from a stored matrix by default.


class _Sample(NamedTuple):
    """The records that are drawn."""

    source: Any  # Their sequences, or their normalised matrix.
    names: list[str]
    labels: np.ndarray | None
    title: str


def _sample(x: Any, kernel: Kernel | None, gamma: float | None, labels: Any, size: int | None, seed: int) -> _Sample:
    """Up to `size` random records of sequences or of a square matrix."""
    if kernel is not None:
        x = as_sequences(x)
        labels = in_record_order(labels, x)
    elif gamma is not None:
        raise InputError("gamma needs sequences and a kernel; a matrix is drawn as it is")
    elif getattr(x, "ndim", 0) != 2 or x.shape[0] != x.shape[1] or x.dtype.kind not in "iuf":
        raise InputError("give a square matrix, or sequences and a kernel (-k on the command line)")
    n = x.shape[0]
    if n < 3:
        raise InputError(f"a picture needs at least 3 records, not {n}")
    if labels is not None and np.shape(labels) != (n,):
        raise InputError(f"there are {n:,} records, but the labels have the shape {np.shape(labels)}")
    size = n if size is None else min(n, whole_number("sample", size, 3))
    picks = np.sort(np.random.default_rng(seed).choice(n, size, replace=False))
    title = f"{size:,} of {n:,} records" if size < n else f"{n:,} records"
    labels = None if labels is None else np.asarray(labels)[picks]
    if kernel is not None:
        rbf = "" if gamma is None else f", gamma {gamma}"
        return _Sample(x[picks], [x.names[i] for i in picks], labels, f"{kernel!r}{rbf}\n{title}")
    values = np.asarray(x.oindex[picks, picks] if hasattr(x, "oindex") else x[np.ix_(picks, picks)], float)
    if not np.isfinite(values).all() or not np.allclose(values, values.T):
        raise InputError("the matrix must be symmetric and finite")
    scales = np.where(values.diagonal() > 0, values.diagonal(), np.inf) ** -0.5
    return _Sample(values * scales * scales[:, None], [str(i + 1) for i in picks], labels, title)


def heatmap(
    x: Any, kernel: Kernel | None = None, labels: Any = None, sample: int = 500, seed: int = 0,
    ax: Axes | None = None, device: DeviceLike = "auto", threads: int | None = None, gamma: float | None = None,
) -> Axes:  # fmt: skip
    """The normalised matrix of up to `sample` random records, ordered by average-linkage clustering.

    `x` is sequences with a `kernel`, or a square matrix, which may be a memory map or a Zarr array.
    """
    found = _sample(x, kernel, gamma, labels, sample, seed)
    matrix = found.source
    if kernel is not None:
        matrix = kernel_matrix(found.source, kernel=kernel, normalize=True, gamma=gamma, device=device, threads=threads)
    between = squareform(matrix, checks=False)
    distances = np.sqrt(np.maximum(2 - 2 * between, 0))  # Between the records' unit vectors.
    leaves = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
    ax = axes(ax, 7, 6.4)
    low, high = np.percentile(between, [1, 99.5])  # The diagonal's ones would wash everything else out.
    image = ax.imshow(matrix[np.ix_(leaves, leaves)], cmap="magma", vmin=low, vmax=high if high > low else None)
    ax.figure.colorbar(image, ax=ax, label="normalised value", extend="both", shrink=0.7)
    named = leaves if len(leaves) <= _NAMED_RECORDS else leaves[:0]
    ax.set_yticks(range(len(named)), [plain(found.names[i], 24) for i in named], fontsize=7)
    ax.set(xticks=[], title=found.title)
    ax.spines[:].set_visible(False)
    if found.labels is not None:
        colours, *key = class_colours(found.labels[leaves])
        strip = ax.inset_axes((0, -0.045, 1, 0.035))
        strip.imshow([list(map(to_rgb, colours))], aspect="auto", interpolation="nearest")
        strip.set_axis_off()
        legend(ax, *key, loc="upper center", bbox_to_anchor=(0.5, -0.05), ncols=5)
    return ax


def kernel_pca(
    x: Any, kernel: Kernel | None = None, labels: Any = None, sample: int | None = None, seed: int = 0,
    ax: Axes | None = None, device: DeviceLike = "auto", threads: int | None = None, gamma: float | None = None,
) -> Axes:  # fmt: skip
    """Each record on the first two principal components of the normalised kernel, coloured by its label.

    `x` is as for `heatmap`. Sequences need no matrix, so all are drawn; of a matrix, up to 5,000 records are.
    """
    found = _sample(x, kernel, gamma, labels, sample or (_PCA_RECORDS if kernel is None else None), seed)
    matrix = found.source
    if kernel is not None:
        matrix = kernel_operator(
            found.source, kernel=kernel, normalize=True, gamma=gamma, device=device, threads=threads
        )
    n, rng = len(found.names), np.random.default_rng(seed)

    def centred(vector: np.ndarray) -> np.ndarray:
        product = matrix @ (vector - vector.mean())
        return product - product.mean() + 1e-12 * vector  # ARPACK fails on a matrix that is exactly zero.

    variances, vectors = eigsh(LinearOperator((n, n), centred, dtype=float), 2, which="LA", v0=rng.random(n), tol=1e-6)
    points = (vectors * np.sqrt(np.maximum(variances, 0)))[:, ::-1]
    ax, shuffled = axes(ax, 6.4, 5), rng.permutation(n)  # So that no class hides another.
    style: dict[str, Any] = {"s": np.clip(2e4 / n, 2, 30), "linewidths": 0, "alpha": 0.75, "rasterized": n > 5000}
    across, up = points[shuffled].T
    if found.labels is None:
        ax.scatter(across, up, c=COLOURS[0], **style)
    elif found.labels.dtype.kind in "iuf" and len(np.unique(found.labels)) > len(COLOURS):
        ax.figure.colorbar(ax.scatter(across, up, c=found.labels[shuffled], **style), ax=ax, label="label")
    else:
        colours, *key = class_colours(found.labels[shuffled])
        ax.scatter(across, up, c=colours, **style)
        legend(ax, *key)
    ax.set(xlabel="component 1", ylabel="component 2", title=found.title)
    return ax
