"""Ways to sum a string kernel. All give the same integers; the planner takes the cheapest."""

from gpukern.strings.methods.base import Job, Method
from gpukern.strings.methods.planes import PlanesMethod
from gpukern.strings.methods.table import TableMethod
from gpukern.strings.methods.trie import TrieMethod

METHODS: dict[str, type[Method]] = {"trie": TrieMethod, "table": TableMethod, "planes": PlanesMethod}

__all__ = ["METHODS", "Job", "Method"]
