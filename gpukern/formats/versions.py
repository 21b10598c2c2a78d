"""The formats that gpukern stores, and the one rule for their versions.

A file of an older version opens for ever, through migrations. One of a newer version is refused. To change a format,
add a migration to it here, and keep a file of the new version in tests/stored/.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gpukern.checks import whole_number
from gpukern.errors import InputError
from gpukern.formats.text import FilePath, naming_errors, read_text, refuse_format

Document = dict[str, Any]
_Built = TypeVar("_Built")


@dataclass
class StoredFormat:
    """`migrations[0]` turns a document of version 1 into one of version 2, and so on."""

    name: str
    version_field: str = "version"
    migrations: tuple[Callable[[Document], Document], ...] = ()

    @property
    def version(self) -> int:
        """The newest."""
        return 1 + len(self.migrations)

    @property
    def stamp(self) -> Document:
        """The field that gives a new document its version."""
        return self.stamp_at(self.version)

    def stamp_at(self, version: int) -> Document:
        """The same for a document that an older version can hold, so that older releases open it too."""
        return {self.version_field: version}

    def upgraded(self, document: Document) -> Document:
        """The document as the newest version would hold it."""
        version = whole_number(f"the {self.name}'s version", document.get(self.version_field), 1)
        if version > self.version:
            raise InputError(
                f"the {self.name} has format version {version}, which needs a newer gpukern; "
                f"this one reads up to version {self.version}"
            )
        for migrate in self.migrations[version - 1 :]:
            document = migrate(document)
        return document | self.stamp


# Plain and semi-Markov. Version 2 adds the emission families, so a document of version 1 needs no change.
HMM_FORMAT = StoredFormat("model", migrations=(dict,))
GENE_FORMAT = StoredFormat("gene model")
# Its document is the header's fields and the arrays. Version 2 adds centre weights, the RBF and untruncated estimates.
SVM_FORMAT = StoredFormat("trained model", migrations=(dict,))
MATRIX_FORMAT = StoredFormat("matrix", "format_version")  # Its document is the Zarr attribute "gpukern".


def read_json(source: FilePath, build: Callable[[Any], _Built]) -> _Built:
    """`build(document)` for the JSON in a file, with errors that name the file."""
    with naming_errors(source):
        return parse_json(read_text(source), build)


def parse_json(text: str, build: Callable[[Any], _Built]) -> _Built:
    try:
        return build(json.loads(text, object_pairs_hook=_without_repeats))
    except json.JSONDecodeError as error:
        refuse_format(text, "a JSON model file", "a JSON file")
        cause = f"{error.msg}, on line {error.lineno}, column {error.colno}"
        raise InputError(f"this is not a JSON model file ({cause})") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply to be a model") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Document:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise InputError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice in one object")
    return fields
