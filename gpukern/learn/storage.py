"""Our model file: a NumPy .npz archive of a JSON header and four arrays, which loads without pickle."""

import io
import json
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, BinaryIO

import numpy as np

from gpukern.checks import real_number
from gpukern.errors import InputError
from gpukern.formats import SVM_FORMAT
from gpukern.sequences import Sequences, as_alphabet, offsets_of
from gpukern.strings import Kernel, kernel_document, kernel_from_document

_KIND = "gpukern-string-model"
_SINCE_VERSION_2 = {"gamma", "center_weights", "truncated"}  # Fields of the header and of its kernel.


@dataclass(frozen=True, eq=False, repr=False)
class StoredModel:
    """The part of a `StringModel` that a file holds."""

    kernel: Kernel
    normalize: bool
    support: Sequences  # The training records, or their distinct windows where those take less room.
    coefficients: np.ndarray  # Support × outputs. Without gamma, they include the division by the support's norms.
    intercepts: np.ndarray
    classes: np.ndarray | None = None  # None for regression. Of two, a positive score means the second.
    gamma: float | None = None  # Of the RBF.


def write_archive(stream: BinaryIO, model: StoredModel) -> None:
    """It gets the oldest version that can hold it."""
    alphabet, lengths = model.support.alphabet, model.support.lengths
    kernel = kernel_document(model.kernel, alphabet)
    header = {
        "format": _KIND,
        "kernel": kernel,
        "alphabet": alphabet.spec,
        "normalize": model.normalize,
        "classes": None if model.classes is None else model.classes.tolist(),
        **({} if model.gamma is None else {"gamma": float(model.gamma)}),
    }
    header |= SVM_FORMAT.stamp_at(2 if _SINCE_VERSION_2 & {*header, *kernel} else 1)
    archive = io.BytesIO()  # A pipe or gzip cannot seek, as an archive must.
    np.savez(
        archive,
        header=np.frombuffer(json.dumps(header, default=bool).encode(), np.uint8),
        codes=model.support.codes,
        lengths=lengths.astype(np.min_scalar_type(lengths.max())),
        coefficients=model.coefficients,
        intercepts=model.intercepts,
    )
    stream.write(archive.getbuffer())


def parse_archive(content: bytes) -> StoredModel:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            return _model_in(archive)
    except InputError:
        raise
    except Exception as error:  # zipfile, NumPy and json raise a dozen classes between them.
        raise InputError(f"the model file is damaged or cut off ({error})") from error


def _model_in(archive: Any) -> StoredModel:
    header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
    if header.get("format") != _KIND:
        raise InputError("this is not a model from gpukern train")
    document = SVM_FORMAT.upgraded(dict(archive) | header)
    kernel, alphabet = kernel_from_document(document["kernel"]), as_alphabet(document["alphabet"])
    kernel.distance_weights(alphabet)  # Refuses a kernel that does not suit the alphabet.
    codes, lengths, coefficients, intercepts = itemgetter("codes", "lengths", "coefficients", "intercepts")(document)
    classes = None if document["classes"] is None else np.array(document["classes"])
    gamma = real_number("gamma", document["gamma"], above=True) if "gamma" in document else None
    outputs = 1 if classes is None or len(classes) == 2 else len(classes)
    valid = (
        (codes.dtype, lengths.dtype.kind, coefficients.dtype, intercepts.dtype) == (np.uint8, "u", float, float)
        and codes.shape == (sum(lengths.tolist()),)
        and (coefficients.shape, intercepts.shape) == ((len(lengths), outputs), (outputs,))
        and (classes is None or (classes.ndim == 1 and len(set(classes.tolist())) == len(classes) > 1))
        and document["normalize"] in (False, True)
        and codes.max() <= alphabet.size
        and np.isfinite(coefficients).all()
        and np.isfinite(intercepts).all()
    )
    if not valid:
        raise InputError("the model file is damaged: its parts do not fit together")
    support = Sequences(codes, offsets_of(lengths.astype(np.int64)), alphabet)
    return StoredModel(kernel, bool(document["normalize"]), support, coefficients, intercepts, classes, gamma)
