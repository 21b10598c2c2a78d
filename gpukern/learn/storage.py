"""The model file: a NumPy .npz archive of a JSON header and four arrays, which loads without pickle."""

import io
import json
import sys
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from gpukern.errors import InputError
from gpukern.formats import SVM_FORMAT, FilePath, display_name, naming_errors, refuse_format
from gpukern.sequences import Sequences, as_alphabet, offsets_of
from gpukern.strings import kernel_document, kernel_from_document

if TYPE_CHECKING:
    from gpukern.learn.model import StringModel

_KIND = "gpukern-string-model"


def write(model: "StringModel", stream: BinaryIO) -> None:
    header = {
        "format": _KIND,
        **SVM_FORMAT.stamp,
        "kernel": kernel_document(model.kernel, model.alphabet),
        "alphabet": model.alphabet.spec,
        "normalize": model.normalize,
        "classes": None if model.classes is None else model.classes.tolist(),
    }
    lengths, archive = model.support.lengths, io.BytesIO()  # A pipe or gzip cannot seek, as an archive must.
    np.savez(
        archive,
        header=np.frombuffer(json.dumps(header, default=bool).encode(), np.uint8),
        codes=model.support.codes,
        lengths=lengths.astype(np.min_scalar_type(lengths.max())),
        coefficients=model.coefficients,
        intercepts=model.intercepts,
    )
    stream.write(archive.getbuffer())


def load(path: FilePath) -> tuple[Any, ...]:
    """The fields of a StringModel."""
    from xopen import xopen  # A job without files can do without it.

    name = display_name(path)
    try:
        with xopen(sys.stdin.buffer if path == "-" else path, "rb", threads=0) as stream:
            content = stream.read()
    except Exception as error:  # Each decompressor has an error class of its own.
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from error
    if not content.startswith(b"PK"):
        with naming_errors(path):
            refuse_format(content, "a model from gpukern train")
        raise InputError(f"{name}: this is not a model from gpukern train")
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            return _fields(archive)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except Exception as error:  # zipfile, NumPy and json raise a dozen classes between them.
        raise InputError(f"{name}: the model file is damaged or cut off ({error})") from error


def _fields(archive: Any) -> tuple[Any, ...]:
    header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
    if header.get("format") != _KIND:
        raise InputError("this is not a model from gpukern train")
    document = SVM_FORMAT.upgraded(dict(archive) | header)
    kernel, alphabet = kernel_from_document(document["kernel"]), as_alphabet(document["alphabet"])
    kernel.distance_weights(alphabet)
    codes, lengths, coefficients, intercepts = (
        document[key] for key in ("codes", "lengths", "coefficients", "intercepts")
    )
    classes = None if document["classes"] is None else np.array(document["classes"])
    outputs = 1 if classes is None or len(classes) == 2 else len(classes)
    valid = (
        (codes.dtype, lengths.dtype.kind, coefficients.dtype, intercepts.dtype) == (np.uint8, "u", float, float)
        and codes.shape == (sum(lengths.tolist()),)
        and (coefficients.shape, intercepts.shape) == ((len(lengths), outputs), (outputs,))
        and (classes is None or (classes.ndim == 1 and len(classes) > 1))
        and codes.max() <= alphabet.size
        and np.isfinite(coefficients).all()
        and np.isfinite(intercepts).all()
    )
    if not valid:
        raise InputError("the model file is damaged: its arrays do not fit together")
    support = Sequences(codes, offsets_of(lengths.astype(np.int64)), alphabet)
    return kernel, bool(document["normalize"]), support, coefficients, intercepts, classes
