"""The hits that were found, and writing them as a table or as HMMER does."""

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyhmmer import plan7

from gpukern.cached import cached_property
from gpukern.formats import TABLES, FilePath, is_stream, name_cells, separator_of, write_header, writing
from gpukern.report import counted

_HIT_TITLES = "profile", "accession", "protein", "record", "length", "evalue", "score", "bias", "domains"
_DOMAIN_TITLES = "domain", "domain_evalue", "domain_score", "start", "end", "profile_start", "profile_end"
_HMMER_TABLES = ".txt", ".tsv"  # Their columns are set apart by spaces, but pipelines often name them .tsv.


class _Abandoned(Exception):
    """A file was begun only to see that it can be."""


class Domain(NamedTuple):
    """One copy of a profile in a protein. Spans are zero-based and half-open, and scores are in bits."""

    start: int  # The envelope, in which the domain surely lies.
    end: int
    score: float
    bias: float  # What the score has lost for biased composition.
    evalue: float  # Had it been the protein's only domain.
    conditional_evalue: float  # Given that the protein is a hit.
    aligned_start: int
    aligned_end: int
    profile_start: int
    profile_end: int
    alignment: tuple[str, str, str]  # The profile's consensus, the line of agreement, and the protein.


class Hit(NamedTuple):
    """A protein that a profile matches. The score is in bits, and is of all its domains together."""

    profile: str
    accession: str  # The profile's.
    protein: str
    record: int  # The protein's, from 0.
    length: int
    evalue: float
    score: float
    bias: float
    domains: list[Domain]  # From left to right.
    description: str  # The rest of the protein's header.


def _domain(found: plan7.Domain) -> Domain:
    aligned = found.alignment
    return Domain(
        found.env_from - 1, found.env_to, found.score, found.bias, found.i_evalue, found.c_evalue,
        aligned.target_from - 1, aligned.target_to, aligned.hmm_from - 1, aligned.hmm_to,
        (aligned.hmm_sequence, aligned.identity_sequence, aligned.target_sequence),
    )  # fmt: skip


def _domain_cells(domain: Domain) -> tuple[Any, ...]:
    spans = domain.start + 1, domain.end, domain.profile_start + 1, domain.profile_end
    return f"{domain.evalue:.2g}", f"{domain.score:.1f}", *spans


class Hits(Sequence[Hit]):
    """A sequence of `Hit`: profile by profile in their order, and the best of each first."""

    def __init__(self, top_hits: list[plan7.TopHits], searched: tuple[int, int], device: str) -> None:
        """`top_hits` holds each protein's record number as its accession."""
        self.top_hits = top_hits  # pyhmmer's, for the profiles with hits.
        self.n_profiles, self.n_proteins = searched
        self.device = device
        self._records = []
        for hit in (hit for found in top_hits for hit in found):
            self._records += [int(hit.accession or 0)] * hit.reported
            hit.accession = None

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, key: Any) -> Any:
        return self._rows[key]

    def __iter__(self) -> Iterator[Hit]:
        reported = ((found.query, hit) for found in self.top_hits for hit in found.reported)
        for record, (profile, hit) in zip(self._records, reported, strict=True):
            yield Hit(
                profile.name, profile.accession or "", hit.name, record, hit.length, hit.evalue, hit.score, hit.bias,
                list(map(_domain, hit.domains.reported)), hit.description or "",
            )  # fmt: skip

    @cached_property
    def _rows(self) -> list[Hit]:
        return list(iter(self))

    def __repr__(self) -> str:
        return f"<Hits: {self.summary()}>"

    def summary(self) -> str:
        searched = f"{counted(self.n_profiles, 'profile')} and {counted(self.n_proteins, 'protein')}"
        return f"{counted(len(self), 'hit')} between {searched}"

    @staticmethod
    def check_outputs(table: FilePath | None, *hmmer_tables: FilePath | None) -> None:
        """Refuse now, and not after a long search, any of these paths that cannot be written."""
        for path, formats in (table, TABLES), *((path, _HMMER_TABLES) for path in hmmer_tables):
            if path and not is_stream(path):
                with contextlib.suppress(_Abandoned), writing(path, *formats):
                    raise _Abandoned

    def write_table(self, path: FilePath | None = None) -> None:
        """TSV or CSV with a row for each domain, or for a hit that has none. Positions count from 1, as in HMMER."""
        separator = separator_of(path)
        with writing(path, *TABLES) as stream:
            write_header(stream, *_HIT_TITLES, *_DOMAIN_TITLES, "description", separator=separator)
            for hit in self:
                *names, description = name_cells([*hit[:3], hit.description], separator)
                shared = *names, hit.record + 1, hit.length, f"{hit.evalue:.2g}", f"{hit.score:.1f}", f"{hit.bias:.1f}"
                domains = [(number, *_domain_cells(domain)) for number, domain in enumerate(hit.domains, 1)]
                for domain in domains or [("",) * len(_DOMAIN_TITLES)]:
                    row = *shared, len(domains), *domain, description
                    stream.write((separator.join(map(str, row)) + "\n").encode())

    def write_tblout(self, path: FilePath | None = None) -> None:
        """What hmmsearch's --tblout writes: a line for each hit."""
        self._write_as_hmmer(path, "targets")

    def write_domtblout(self, path: FilePath | None = None) -> None:
        """What hmmsearch's --domtblout writes: a line for each domain."""
        self._write_as_hmmer(path, "domains")

    def _write_as_hmmer(self, path: FilePath | None, form: Any) -> None:
        with writing(path, *_HMMER_TABLES) as stream:
            for number, found in enumerate(self.top_hits):
                found.write(lines := io.BytesIO(), form, header=number == 0)  # pyhmmer would hide a failed write.
                stream.write(lines.getvalue())
            stream.write(b"#\n# Program:         gpukern search\n# Pipeline mode:   SEARCH\n# [ok]\n")
