"""The alleles of a VCF file: checked against the genome, and set between their flanks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukern.cached import cached_property
from gpukern.checks import listed, whole_number
from gpukern.devices import Device
from gpukern.errors import InputError, warn
from gpukern.formats import FilePath, Genome, GenomeLike, Variants, as_genome, display_name, read_variants
from gpukern.learn.genome.models import LONGEST_WINDOW
from gpukern.report import counted, logger
from gpukern.sequences import DNA, Ragged, Regions, Sequences, gather_spans, numbered, offsets_of, record_at
from gpukern.strings import Kernel, Problem, row_norms

_SYMBOLIC, _NO_CHROMOSOME, _WRONG_REF = "symbolic allele", "unknown chromosome", "REF disagrees with the genome"
_NOT_DNA, _UNKNOWN_LETTER = "REF or ALT is not DNA", "unknown letter in an allele"
_SYMBOLS = b"<*.[]"  # As in <DEL>, the star of an overlapping deletion, the dot of no allele, and breakends.
_SYMBOL = DNA.size + 1  # Their code. That of any other character but a letter of DNA is higher.
_LONGEST_LMER = 32
_LETTERS_AT_ONCE = 1 << 24  # Of the variants' surroundings.
# On another assembly, three REFs in four disagree, and the fourth would be scored in the wrong place.
_MOST_WRONG, _ENOUGH_TO_JUDGE = 0.6, 10


class Alleles:
    """A batch of variants, checked against the genome. Those that can be scored have their letters and flanks."""

    def __init__(self, variants: Variants, genome: Genome, window: int | None, is_last: bool) -> None:
        self.window, self.is_last, flank = window, is_last, _LONGEST_LMER - 1 if window is None else window // 2 + 1
        ref, alt, (names, indices) = _encoded(variants.ref), _encoded(variants.alt), numbered(variants.chrom.tolist())
        chromosomes, starts, lengths = genome.find(names)[indices], variants.pos - 1, np.diff(ref.offsets)
        faults = {  # A variant is left out for the first that it has.
            _SYMBOLIC: _holds(alt, alt.values == _SYMBOL),
            _NOT_DNA: _is_foreign(ref) | _is_foreign(alt),
            _NO_CHROMOSOME: chromosomes < 0,
            "off the chromosome": (starts < 0) | (starts > genome.lengths[chromosomes] - lengths),
        }
        is_placed = ~np.any(list(faults.values()), axis=0)
        spans = Regions(genome.names, chromosomes, starts - flank, starts + lengths + flank)[is_placed]
        around, places = genome.codes(spans), offsets_of((lengths + 2 * flank) * is_placed)[:-1] + flank
        differs, own = np.zeros(len(ref.values), bool), np.repeat(is_placed, lengths)
        differs[own] = ref.values[own] != gather_spans(around, places[is_placed], lengths[is_placed])
        faults[_WRONG_REF] = _holds(ref, differs)
        faults[_UNKNOWN_LETTER] = _holds(ref, ref.values == DNA.size) | _holds(alt, alt.values == DNA.size)
        kept, self.left_out = np.ones(len(variants), bool), dict[str, Variants]()
        for reason, has_it in faults.items():
            if (has_it & kept).any():
                self.left_out[reason], kept = variants[has_it & kept], kept & ~has_it
        self.variants = variants if kept.all() else variants[kept]
        # The references with their flanks, and then the alternatives; and where each allele is in those.
        self._codes = np.concatenate([around, alt.values])
        self._starts = np.stack([places[kept], len(around) + alt.offsets[:-1][kept]], axis=1)
        self._lengths = np.stack([lengths[kept], np.diff(alt.offsets)[kept]], axis=1)
        self._contexts, self._norms = dict[int, Sequences](), dict[Kernel, np.ndarray]()

    def contexts(self, length: int) -> Sequences:
        """Each variant's reference and then its alternative, with just the l-mers that touch the allele."""
        if length not in self._contexts:
            self._contexts[length] = self._between(length - 1, self._starts, self._lengths, length - 1)
        return self._contexts[length]

    @cached_property
    def windows(self) -> Sequences:
        """The same with `window` letters each. Only the middle of a longer allele is in them."""
        assert self.window
        left = self.window // 2 - self._lengths // 2
        skipped, left = np.maximum(-left, 0), np.maximum(left, 0)
        lengths = np.minimum(self._lengths - skipped, self.window - left)
        right = self.window - left - lengths
        return self._between(left, self._starts + skipped, lengths, right)

    def norms(self, kernel: Kernel, device: Device) -> np.ndarray:
        """Of the windows. They are most of a model's work, and all models with one string kernel share them."""
        if kernel not in self._norms:
            self._norms[kernel] = row_norms(Problem.of(kernel, self.windows, None, device.host), device)
        return self._norms[kernel]

    def _between(self, left: Any, starts: np.ndarray, lengths: np.ndarray, right: Any) -> Sequences:
        """These spans, each between so many letters of its reference's flanks."""
        before, after = self._starts[:, :1], self._starts[:, :1] + self._lengths[:, :1]
        spans = [
            np.stack(np.broadcast_arrays(*parts), axis=2).ravel()
            for parts in [(before - left, starts, after), (left, lengths, right)]
        ]
        return Sequences(gather_spans(self._codes, *spans), offsets_of((left + lengths + right).ravel()), DNA)


def _encoded(alleles: np.ndarray) -> Ragged:
    texts = alleles.tolist()
    letters = "".join(texts).encode("ascii", "replace")
    codes = np.where(np.isin(np.frombuffer(letters, np.uint8), list(_SYMBOLS)), _SYMBOL, DNA.encode(letters))
    return Ragged(codes, offsets_of(np.fromiter(map(len, texts), np.int64, len(texts))))


def _holds(alleles: Ragged, marked: np.ndarray) -> np.ndarray:
    """Which alleles have a letter that is marked."""
    return np.bincount(record_at(alleles.offsets, np.flatnonzero(marked)), minlength=len(alleles)) > 0


def _is_foreign(alleles: Ragged) -> np.ndarray:
    """Such as a number, or the dash or empty cell with which other formats write an indel."""
    return _holds(alleles, alleles.values > DNA.size) | (np.diff(alleles.offsets) == 0)


def read_alleles(vcf: FilePath, genome: GenomeLike, window: int | None) -> Iterator[Alleles]:
    """The file's variants in batches. At its end, those that were left out are counted."""
    window = None if window is None else whole_number("the window", window, 1, LONGEST_WINDOW)
    genome, origin = as_genome(genome), display_name(vcf)
    rows = max(1, _LETTERS_AT_ONCE // (window or 2 * _LONGEST_LMER))
    n_scored, counts, examples = 0, Counter[str](), dict[str, str]()
    for variants in read_variants(vcf, rows):
        alleles = Alleles(variants, genome, window, is_last=len(variants) < rows)
        n_scored += len(alleles.variants)
        for reason, some in alleles.left_out.items():
            counts[reason] += len(some)
            examples.setdefault(reason, some.label(0))
        if (wrong := counts[_WRONG_REF]) > max(_ENOUGH_TO_JUDGE, _MOST_WRONG * (wrong + n_scored)):
            raise InputError(
                f"{origin}: {wrong:,} of {wrong + n_scored:,} REFs disagree with {genome.origin}, such as "
                f"{examples[_WRONG_REF]}; the two are of different assemblies, or POS does not count from 1"
            )
        yield alleles
    if counts.keys() - {_SYMBOLIC} == {_NO_CHROMOSOME} and not n_scored:
        raise InputError(
            f"{origin}: no variant is on a chromosome of {genome.origin}, which has {listed(genome.names)}; "
            f"the first is {examples[_NO_CHROMOSOME]}"
        )
    if counts[_NOT_DNA] and not n_scored:
        raise InputError(
            f"{origin}: the fourth and fifth columns must be REF and ALT as VCF writes them, with a base in each; "
            f"the first row that is not so is {examples[_NOT_DNA]}"
        )
    for reason, count in counts.items():
        tell = logger.info if reason == _SYMBOLIC else warn  # Those are a normal part of VCF.
        tell(f"{origin}: left out {counted(count, 'variant')}: {reason}, such as {examples[reason]}")
