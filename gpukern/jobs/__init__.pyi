from .matrix import TiledMatrix as TiledMatrix
from .matrix import TileMaker as TileMaker
from .outputs import choose_output as choose_output
from .storing import VALUE_TYPES as VALUE_TYPES
from .tiles import Tile as Tile
from .tiles import spans as spans
from .top_n import best_of_rows as best_of_rows
from .worker import working as working
