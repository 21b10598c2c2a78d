from .array import fill_array as fill_array
from .base import Output as Output
from .base import describe as describe
from .choice import choose_output as choose_output
