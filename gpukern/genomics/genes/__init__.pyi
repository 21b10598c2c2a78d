from .files import GeneFiles as GeneFiles
from .files import write_genes as write_genes
from .finder import find_genes as find_genes
from .model import GeneModel as GeneModel
from .results import Gene as Gene
from .results import Genes as Genes
