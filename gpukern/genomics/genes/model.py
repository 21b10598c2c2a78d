"""A trained gene model, and its file."""

import json
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpukern.cached import cached_property
from gpukern.errors import InputError
from gpukern.formats import GENE_FORMAT, FilePath, read_json, writing
from gpukern.genomics.genes import standard, textbook
from gpukern.genomics.genes.arrangement import ORIENTATIONS, Arrangement
from gpukern.genomics.genes.candidates import SHORTEST
from gpukern.genomics.genes.codons import amino_acids
from gpukern.genomics.genes.evidence import Evidence, Parameters
from gpukern.genomics.genes.scoring import LogOdds
from gpukern.hmm import distributions, numbers_array
from gpukern.hmm.semi import as_duration

_KIND = "genes"
_FIELDS = ("design", "table", "parameters", "gene_lengths", "gap_lengths", "same_strand")


class Design(Protocol):
    """A kind of gene model. Each is a module."""

    START_CODONS: tuple[str, ...]
    OVERLAP: int  # Genes overlap by less than this.
    PARTIAL: bool  # Whether a gene may run off its contig.
    BY_STRAND: bool  # Whether neighbours' strands are learned, and bear on the distance between them.

    def shapes(self, genetic_code: int) -> dict[str, tuple[int, ...]]: ...
    def counts(self, evidence: Evidence, genetic_code: int, previous: Parameters | None) -> Parameters: ...
    def log_odds(self, parameters: Parameters, genetic_code: int) -> LogOdds: ...


DESIGNS: dict[str, Design] = {"standard": standard, "textbook": textbook}


@dataclass(frozen=True, eq=False, repr=False)
class GeneModel:
    """What `find_genes` learned about one genome."""

    design: str
    table: int  # NCBI's number of the genetic code.
    parameters: Parameters
    arrangement: Arrangement

    def __repr__(self) -> str:
        return f"<GeneModel: {self.design}, genetic code {self.table}, {self.free_parameters:,} free parameters>"

    @property
    def free_parameters(self) -> int:
        """Without the length distributions."""
        return sum(rows.size - rows.size // rows.shape[-1] for rows in self.parameters.values())

    @cached_property
    def log_odds(self) -> LogOdds:
        return DESIGNS[self.design].log_odds(self.parameters, self.table)

    def save(self, path: FilePath) -> None:
        document = {
            **GENE_FORMAT.stamp,
            "kind": _KIND,
            "design": self.design,
            "table": self.table,
            "same_strand": self.arrangement.same_strand,
            "gene_lengths": self.arrangement.gene_lengths.document(),
            "gap_lengths": [distances.document() for distances in self.arrangement.distances],
            "parameters": {name: rows.tolist() for name, rows in self.parameters.items()},
        }
        with writing(path, ".json") as stream:
            stream.write(f"{json.dumps(document)}\n".encode())

    @staticmethod
    def load(path: FilePath) -> "GeneModel":
        return read_json(path, _from_document)


def _from_document(document: Any) -> GeneModel:
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise InputError("this is not a gene model, as `gpukern genes --save-model` writes one")
    document = GENE_FORMAT.upgraded(document)
    for field in _FIELDS:
        if field not in document:
            raise InputError(f"the gene model needs the field {field!r}")
    name, table, given, gene_lengths, gap_lengths, same_strand = (document[field] for field in _FIELDS)
    if not isinstance(name, str) or name not in DESIGNS:
        raise InputError(f"the design must be {' or '.join(DESIGNS)}, not {repr(name)[:60]}")
    amino_acids(table)
    shapes = DESIGNS[name].shapes(table)
    if not isinstance(given, dict) or set(given) != set(shapes):
        raise InputError(f"the parameters of a {name} model are {', '.join(shapes)}")
    parameters = {key: _probabilities(key, given[key], shape) for key, shape in shapes.items()}
    genes = as_duration(gene_lengths)
    if genes.width < SHORTEST or genes.probabilities[: SHORTEST - 1].any():
        raise InputError(f"the gene lengths must be a table that begins with {SHORTEST - 1} zeros")
    distances = tuple(map(as_duration, gap_lengths)) if isinstance(gap_lengths, list) else ()
    if len(distances) != len(ORIENTATIONS) or not all(one.tail and one.stay for one in distances):
        raise InputError("the gap lengths must be three distributions, each with a tail")
    if not isinstance(same_strand, float) or not 0 < same_strand < 1:
        raise InputError(f"same_strand must lie between 0 and 1, not {repr(same_strand)[:60]}")
    return GeneModel(name, table, parameters, Arrangement(DESIGNS[name].OVERLAP, genes, distances, same_strand))


def _probabilities(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    rows = distributions(numbers_array(name, values, shape, "as it was saved"), lambda *_: f"the rows of {name}")
    if rows.min() < 1e-30:
        raise InputError(f"the rows of {name} hold {rows.min():g}, but a gene model's probabilities are positive")
    return rows
