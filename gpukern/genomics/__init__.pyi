from .cpg import Island as Island
from .cpg import Islands as Islands
from .cpg import find_cpg_islands as find_cpg_islands
from .genes import Gene as Gene
from .genes import GeneModel as GeneModel
from .genes import Genes as Genes
from .genes import find_genes as find_genes
