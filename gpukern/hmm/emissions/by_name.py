"""The families by the names that users and model files give them."""

from typing import Any

from gpukern.errors import InputError
from gpukern.hmm.emissions.categorical import Categorical
from gpukern.hmm.emissions.discrete import Bernoulli, GammaPoisson, Poisson
from gpukern.hmm.emissions.family import Family
from gpukern.hmm.emissions.gaussian import Gaussian
from gpukern.hmm.emissions.precomputed import Precomputed

_CLASSES: list[type[Family]] = [Categorical, Gaussian, Poisson, GammaPoisson, Bernoulli, Precomputed]
FAMILIES = {family.name: family for family in _CLASSES}


def family_class(given: Any) -> type[Family]:
    """The family of this name, or the class itself."""
    if isinstance(given, type) and issubclass(given, Family):
        return given
    if not isinstance(given, str) or given not in FAMILIES:
        raise InputError(f"the family must be one of {', '.join(FAMILIES)}, not {repr(given)[:60]}")
    return FAMILIES[given]
