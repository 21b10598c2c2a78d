"""Genes of mixed contigs: each record gets the built-in parameters for its GC content, and its own genetic code."""

import numpy as np

from gpukern.devices import Device
from gpukern.genomics.genes.builtin import BuiltIn
from gpukern.genomics.genes.circles import Unrolled
from gpukern.genomics.genes.search import Calls, Parse, Search

_USUAL_CODE, _OTHER_CODE = 11, 4
# Code 4 is tried where the GC content is below the first, or genes cover less than the second.
_LOW_GC, _WELL_COVERED = 0.5, 0.8
# By how much its parse must score higher, at these GC contents. Most organisms that use it are rich in A and T.
_CONTENTS, _LEAST_GAINS = (0.3, 0.5), (2.0, 12.0)


def meta_calls(device: Device, records: Unrolled, parameters: BuiltIn, genetic_code: int | None) -> Calls:
    def parsed(some: Unrolled, code: int) -> tuple[Search, Parse]:
        search = Search(device, some, "standard", code)
        return search, search.parse(parameters.log_odds(code), parameters.arrangement, parameters.sets(search.gc))

    search, (_, calls, totals) = parsed(records, genetic_code or _USUAL_CODE)
    covered = np.bincount(calls.records, calls.ends - calls.starts, len(totals))
    is_doubtful = (search.gc < _LOW_GC) | (covered < _WELL_COVERED * search.letters)
    doubtful = np.flatnonzero(is_doubtful & (search.letters > 0))
    if genetic_code or not len(doubtful):
        return calls
    _, (_, others, other_totals) = parsed(records[doubtful], _OTHER_CODE)
    is_other = np.zeros(len(totals), bool)
    is_other[doubtful] = other_totals - totals[doubtful] > np.interp(search.gc[doubtful], _CONTENTS, _LEAST_GAINS)
    others = others._replace(records=doubtful[others.records])
    return Calls.joined([calls.where(~is_other[calls.records]), others.where(is_other[others.records])])
