from .hits import Domain as Domain
from .hits import Hit as Hit
from .hits import Hits as Hits
from .pipeline import search as search
