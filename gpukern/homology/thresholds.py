"""Which hits and domains are reported."""

from dataclasses import dataclass
from typing import Any

from pyhmmer.plan7 import HMM

from gpukern.checks import LARGEST, real_number
from gpukern.errors import InputError

_CUTOFF_LINES = {"gathering": "GA", "trusted": "TC", "noise": "NC"}


@dataclass(frozen=True)
class Thresholds:
    """The keywords of `search` that have these names."""

    evalue: float
    domain_evalue: float
    score: float | None
    domain_score: float | None
    cutoffs: str | None
    z: float | None
    domain_z: float | None

    def __post_init__(self) -> None:
        for name, option in ("evalue", "-E"), ("domain_evalue", "--domE"), ("z", "-Z"), ("domain_z", "--domZ"):
            if getattr(self, name) is not None or "evalue" in name:
                real_number(f"{name} ({option})", getattr(self, name), above=True)
        for name, option in ("score", "-T"), ("domain_score", "--domT"):
            if getattr(self, name) is not None:
                real_number(f"{name} ({option})", getattr(self, name), -LARGEST)
        if self.cutoffs not in (None, *_CUTOFF_LINES):
            raise InputError(f"cutoffs must be gathering, trusted or noise, not {self.cutoffs!r}")
        if self.cutoffs and (self.evalue, self.domain_evalue, self.score, self.domain_score) != (10, 10, None, None):
            raise InputError("the profiles' cut-offs take the place of E-values and scores; give one or the other")
        pairs = (self.score, self.evalue), (self.domain_score, self.domain_evalue)
        if any(score is not None and evalue != 10 for score, evalue in pairs):
            raise InputError("a threshold is either an E-value or a score; give one or the other")

    def of(self, profile: HMM) -> dict[str, Any]:
        """The settings of pyhmmer's Pipeline, but for Z.

        Cut-offs become plain scores, because pyhmmer miscounts the domains when it applies them a second time.
        """
        settings = {"E": self.evalue, "domE": self.domain_evalue, "domZ": self.domain_z}
        if not self.cutoffs:
            return settings | {"T": self.score, "domT": self.domain_score}
        if (cutoffs := getattr(profile.cutoffs, self.cutoffs)) is None:
            line = _CUTOFF_LINES[self.cutoffs]
            raise InputError(f"the profile {profile.name} has no {self.cutoffs} cut-offs ({line}); use an E-value")
        return settings | dict(zip(("T", "domT", "incT", "incdomT"), 2 * cutoffs, strict=True))
