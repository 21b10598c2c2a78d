"""Ways to sum a string kernel. All give the same integers; the planner takes the cheapest."""

from gpukern.strings.methods.base import Job, Method
from gpukern.strings.methods.planes import PlanesMethod
from gpukern.strings.methods.table import TableMethod
from gpukern.strings.methods.trie import TrieMethod

# The trie is last, because it is the slowest to plan and can often give up at once.
METHODS: dict[str, type[Method]] = {"table": TableMethod, "planes": PlanesMethod, "trie": TrieMethod}

__all__ = ["METHODS", "Job", "Method"]
