from .effects import letter_effects as letter_effects
from .shares import letter_shares as letter_shares
from .sums import LetterSums as LetterSums
