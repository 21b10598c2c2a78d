from . import contigs as contigs
from .graph import Graph as Graph
from .model import HMM as HMM
from .profile import background as background
