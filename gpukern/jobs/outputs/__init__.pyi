from .array import GivenArray as GivenArray
from .base import Output as Output
from .base import describe as describe
from .choice import choose_output as choose_output
from .disk import DiskOutput as DiskOutput
