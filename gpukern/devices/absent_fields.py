"""Letting a loop test `argument.field is None`.

Numba drops the branch that cannot run when a whole argument is None, but not when a NamedTuple's field is, and then
fails on the indexing of None in that branch. So such fields become the constant None first.
"""

from typing import Any

from numba import types
from numba.core import ir, ir_utils, rewrites


class AbsentFields(rewrites.Rewrite):
    def __init__(self, state: Any) -> None:
        self._argument_types = state.args

    def _type_of(self, function: Any, value: Any) -> Any:
        """The type of an argument or of its fields, which is known before inference. None for any other value."""
        value = ir_utils.guard(ir_utils.get_definition, function, value)
        if isinstance(value, ir.Arg):
            return self._argument_types[value.index]
        if _is_attribute(value):
            owner = self._type_of(function, value.value)
            if isinstance(owner, types.BaseNamedTuple) and value.attr in owner.fields:
                return owner[owner.fields.index(value.attr)]
        return None

    def match(self, function: Any, block: Any, *unused: Any) -> bool:
        if not any(isinstance(kind, types.BaseNamedTuple) for kind in self._argument_types or ()):
            return False
        self._block = block
        self._absent = [
            line
            for line in block.find_insts(ir.Assign)
            if _is_attribute(line.value) and self._type_of(function, line.value) == types.none
        ]
        return bool(self._absent)

    def apply(self) -> Any:
        for line in self._absent:
            line.value = ir.Const(None, line.loc)
        return self._block


def _is_attribute(value: Any) -> bool:
    return isinstance(value, ir.Expr) and value.op == "getattr"
