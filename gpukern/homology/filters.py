"""Discarding the pairs that HMMER's filters would discard, and never one that they would pass.

HMMER keeps a pair if the P-values of its ungapped, Viterbi and Forward scores are at most 0.02, 0.001 and 0.00001,
against a null model that allows for biased composition. It spares a pair the Viterbi filter if the ungapped P-value is
already low enough. Here each score is HMMER's or higher, and each threshold is HMMER's less a margin for rounding.

HMMER's ungapped score may chain several segments, but only if one of them pays for its own entry. Those few pairs are
taken to have any ungapped score, and go straight to the Forward filter.
"""

import math
from collections.abc import Sequence

import numpy as np
from pyhmmer.plan7 import HMM

from gpukern.devices import Device
from gpukern.homology.bias import BiasFilter
from gpukern.homology.columns import STOP, Columns, rounded
from gpukern.homology.gapped import MOST_COLUMNS, ForwardFilter, ViterbiFilter
from gpukern.homology.pairs import FLANK_LOOPS, Pairs, move_probability
from gpukern.homology.ungapped import UNITS_PER_NAT, Records, UngappedFilter
from gpukern.sequences import offsets_of

_UNGAPPED_P, _VITERBI_P, _FORWARD_P = 0.02, 1e-3, 1e-5
_MARGIN = 0.01  # Nats.
_FLOAT_ERROR = 1e-7  # HMMER adds in float32, and each letter's addition may be off by this part of the sum.


def _gumbel_nats(p_value: float, mu: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """The score that has this P-value. The distribution is of scores in bits."""
    return (mu - math.log(-math.log1p(-p_value)) / slope) * math.log(2)


def every_pair(n_profiles: int, codes: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
    """The survivors of no filters. Records of nothing but stops are left out, since HMMER would fail on them."""
    n_residues = np.diff(offsets_of(codes != STOP)[offsets])
    return np.nonzero(np.broadcast_to(n_residues, (n_profiles, len(n_residues))))


class Filters:
    """Some profiles on a device. Several threads may use them at once."""

    def __init__(self, profiles: Sequence[HMM], device: Device) -> None:
        self.device, columns = device, Columns.of(profiles)
        with device.active():
            self._ungapped, self._bias = UngappedFilter(columns, device), BiasFilter(profiles, device)
            self._viterbi, self._forward = ViterbiFilter(columns, device), ForwardFilter(columns, device)
        entries = np.log(2 / (columns.lengths * (columns.lengths + 1)))
        self._entries = rounded(entries, UNITS_PER_NAT) + rounded(-math.log(2), UNITS_PER_NAT)
        # These have only the ungapped filter. Without a composition, HMMER's null model is not defined.
        self._exempt = np.array([profile.composition is None or profile.M > MOST_COLUMNS for profile in profiles])
        parameters = np.array([profile.evalue_parameters.as_vector() for profile in profiles], float).T
        ungapped, viterbi, (tau, slope) = parameters.reshape(3, 2, -1)
        self._least_ungapped, self._sparing = (_gumbel_nats(p, *ungapped) for p in (_UNGAPPED_P, _VITERBI_P))
        self._least_viterbi = _gumbel_nats(_VITERBI_P, *viterbi)
        self._least_forward = (tau - math.log(_FORWARD_P) / slope) * math.log(2)

    def survivors(self, codes: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The profile and the record of each pair that passes, by profile."""
        lengths = np.diff(offsets)
        order = np.argsort(-lengths)[: np.count_nonzero(lengths)]
        starts, lengths = offsets[order], lengths[order]
        margins = _MARGIN + 10 * _FLOAT_ERROR * lengths
        nulls = lengths * np.log(lengths / (lengths + 1)) - np.log(lengths + 1) - margins
        with self.device.active():
            batch = Records(*map(self.device.upload, (codes, starts, starts + lengths)))
            profiles, records, ungapped = self._ungapped_pairs(batch, lengths, nulls)
            pairs = Pairs(batch.codes, profiles, starts[records], starts[records] + lengths[records])
            bias = self._bias.scores(pairs)
            nulls = nulls[records] + bias - _FLOAT_ERROR * lengths[records] * abs(bias)
            exempt = self._exempt[profiles]
            kept = ~exempt & (ungapped - nulls >= self._least_ungapped[profiles])
            doubted = kept & (ungapped - nulls < self._sparing[profiles])
            kept[doubted] = self._viterbi.reaches(pairs.only(doubted), (nulls + self._least_viterbi[profiles])[doubted])
            kept[kept] = self._forward.reaches(pairs.only(kept), (nulls + self._least_forward[profiles])[kept])
        return profiles[kept | exempt], order[records[kept | exempt]]

    def _ungapped_pairs(self, batch: Records, lengths: np.ndarray, nulls: np.ndarray) -> tuple[np.ndarray, ...]:
        """The profile, record and ungapped score in nats of each pair that passes against the plain null model."""
        segments, moves = self._ungapped.scores(batch), rounded(np.log(move_probability(lengths)), UNITS_PER_NAT)
        # With `found` = segment + entry + move, the score is found + move, and segments chain if found > 0.
        for_profile, for_record = self._least_ungapped * UNITS_PER_NAT, (nulls - FLANK_LOOPS) * UNITS_PER_NAT - moves
        least = np.minimum(np.floor(for_profile + for_record.min(initial=np.inf)), 1) - self._entries
        profiles, records = np.nonzero(segments + moves.astype(np.int32) >= least.astype(np.int32)[:, None])
        found = segments[profiles, records] + self._entries[profiles] + moves[records]
        nats = np.where(found > 0, np.inf, (found + moves[records]) / UNITS_PER_NAT + FLANK_LOOPS)
        passes = nats - nulls[records] >= self._least_ungapped[profiles]
        return profiles[passes], records[passes], nats[passes]
