"""The model file: a NumPy .npz archive of a JSON header and four arrays, which loads without pickle."""

import io
import json
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, BinaryIO, Self

import numpy as np

from gpukern.errors import InputError
from gpukern.formats import SVM_FORMAT, FilePath, naming_errors, read_bytes, refuse_format, writing
from gpukern.sequences import Sequences, as_alphabet, offsets_of
from gpukern.strings import Kernel, kernel_document, kernel_from_document

_KIND = "gpukern-string-model"


@dataclass(frozen=True, eq=False, repr=False)
class StoredModel:
    """The part of a `StringModel` that its file holds."""

    kernel: Kernel
    normalize: bool
    support: Sequences  # The training records, or their distinct windows where those take less room.
    coefficients: np.ndarray
    intercepts: np.ndarray
    classes: np.ndarray | None = None  # None for regression. Of two, a positive score means the second.

    def save(self, path: FilePath) -> None:
        with writing(path, ".npz") as stream:
            self.write(stream)

    def write(self, stream: BinaryIO) -> None:
        alphabet, lengths = self.support.alphabet, self.support.lengths
        header = {
            "format": _KIND,
            **SVM_FORMAT.stamp,
            "kernel": kernel_document(self.kernel, alphabet),
            "alphabet": alphabet.spec,
            "normalize": self.normalize,
            "classes": None if self.classes is None else self.classes.tolist(),
        }
        archive = io.BytesIO()  # A pipe or gzip cannot seek, as an archive must.
        np.savez(
            archive,
            header=np.frombuffer(json.dumps(header, default=bool).encode(), np.uint8),
            codes=self.support.codes,
            lengths=lengths.astype(np.min_scalar_type(lengths.max())),
            coefficients=self.coefficients,
            intercepts=self.intercepts,
        )
        stream.write(archive.getbuffer())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with naming_errors(path):
            content = read_bytes(path)
            if not content.startswith(b"PK"):
                refuse_format(content, "a model from gpukern train")
                raise InputError("this is not a model from gpukern train")
            try:
                with np.load(io.BytesIO(content), allow_pickle=False) as archive:
                    return cls(*_fields(archive))
            except InputError:
                raise
            except Exception as error:  # zipfile, NumPy and json raise a dozen classes between them.
                raise InputError(f"the model file is damaged or cut off ({error})") from error


def _fields(archive: Any) -> tuple[Any, ...]:
    header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
    if header.get("format") != _KIND:
        raise InputError("this is not a model from gpukern train")
    document = SVM_FORMAT.upgraded(dict(archive) | header)
    kernel, alphabet = kernel_from_document(document["kernel"]), as_alphabet(document["alphabet"])
    kernel.distance_weights(alphabet)  # Refuses a kernel that does not suit the alphabet.
    codes, lengths, coefficients, intercepts = itemgetter("codes", "lengths", "coefficients", "intercepts")(document)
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
