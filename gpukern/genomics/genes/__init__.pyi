from .finder import find_genes as find_genes
from .model import GeneModel as GeneModel
from .results import Gene as Gene
from .results import Genes as Genes
