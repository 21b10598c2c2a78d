from .base import Method as Method
from .choice import METHODS as METHODS
from .choice import candidates as candidates
