from .finder import find_cpg_islands as find_cpg_islands
from .results import Island as Island
from .results import Islands as Islands
