"""Letting a loop test `argument.field is None`.

Numba drops the branch that cannot run when a whole argument is None, but not when a NamedTuple's field is, and then
fails on the indexing of None in that branch. So such fields become the constant None first.
"""

from typing import Any

from numba import types
from numba.core import ir, ir_utils, rewrites

_READS = "getattr", "static_getitem"  # The ways in which Numba reads a field.


class AbsentFields(rewrites.Rewrite):
    def __init__(self, state: Any) -> None:
        self._argument_types = state.args

    def _type_of(self, function: Any, value: Any) -> Any:
        """The type of an argument or of its fields, which is known before inference. None for any other value."""
        value = ir_utils.guard(ir_utils.get_definition, function, value)
        if isinstance(value, ir.Arg):
            return self._argument_types[value.index]
        if not isinstance(value, ir.Expr) or value.op not in (*_READS, "exhaust_iter", "build_tuple"):
            return None
        if value.op == "build_tuple":  # As in `a, b, c, d = x.a, x.b, x.c, x.d`.
            return [self._type_of(function, item) for item in value.items]
        owner = self._type_of(function, value.value)
        if value.op == "exhaust_iter":  # The start of unpacking.
            return owner
        if value.op == "getattr" and isinstance(owner, types.BaseNamedTuple) and value.attr in owner.fields:
            return owner[owner.fields.index(value.attr)]
        if value.op == "static_getitem" and isinstance(owner, list | types.BaseTuple) and isinstance(value.index, int):
            return owner[value.index]
        return None

    def match(self, function: Any, block: Any, *unused: Any) -> bool:
        if not any(isinstance(kind, types.BaseNamedTuple) for kind in self._argument_types or ()):
            return False
        self._block = block
        self._absent = [
            line
            for line in block.find_insts(ir.Assign)
            if getattr(line.value, "op", None) in _READS and self._type_of(function, line.value) == types.none
        ]
        return bool(self._absent)

    def apply(self) -> Any:
        for line in self._absent:
            line.value = ir.Const(None, line.loc)
        return self._block
