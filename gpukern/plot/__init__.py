"""Pictures. Each function draws on `ax`, or on a new figure, and returns the Matplotlib axes."""

from importlib.util import find_spec

from gpukern.errors import GpukernError

if find_spec("matplotlib") is None:
    raise GpukernError("pictures need Matplotlib: install gpukern with its plot extra, as in pip install '.[plot]'")

from gpukern.plot.figures import saving
from gpukern.plot.matrices import heatmap, kernel_pca
from gpukern.plot.sources import choose_record, read_source
from gpukern.plot.tracks import contributions, states

__all__ = ["choose_record", "contributions", "heatmap", "kernel_pca", "read_source", "saving", "states"]
