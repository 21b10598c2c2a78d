"""The vector type, its operators, and the steps of LLVM code that the other files here share.

No loop names an operator's code, so the compile cache hashes this whole file: an edit recompiles every loop.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I32 = ir.IntType(32)
literal_intrinsic = intrinsic(prefer_literal=True)  # Sees a constant argument's value while compiling.


class Vector(types.Type):
    """Numba's type for `lanes` values of `dtype`. A comparison gives a mask, whose dtype is boolean."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        self.is_float, self.is_signed = isinstance(self.dtype, types.Float), getattr(self.dtype, "signed", False)
        super().__init__(f"Vector({self.dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def lane_indices(indices: Any) -> Any:
    """Indices of lanes, as LLVM's shuffle takes them."""
    return ir.Constant(ir.VectorType(I32, len(indices)), list(indices))


def broadcast(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """A scalar in every lane. A vector is left as it is."""
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.dtype), I32(0))
    return builder.shuffle_vector(first, empty, lane_indices([0] * wanted.lanes))


def common_type(*operands: Any) -> Vector | None:
    """The one vector type among the operands, if the others are scalars."""
    vectors = {operand for operand in operands if not isinstance(operand, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def as_vectors(context: Any, builder: Any, given: Any, values: Any) -> tuple[Vector, list[Any]]:
    """The operands' common type, and each of them as a vector of it."""
    vector = common_type(*given)
    assert vector is not None
    return vector, [broadcast(context, builder, v, t, vector) for v, t in zip(values, given, strict=True)]


def call_llvm(builder: Any, name: str, result: Any, overloaded: Any, *values: Any, **flags: Any) -> Any:
    """Call the LLVM intrinsic `name` for the type `overloaded`, which is None if it serves only one."""
    if isinstance(overloaded, ir.VectorType):
        name += f".v{overloaded.count}{overloaded.element.intrinsic_name}"
    elif overloaded is not None:
        name += f".{overloaded.intrinsic_name}"
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), values, **flags)


def compare(builder: Any, vector: Vector, symbol: str, a: Any, b: Any) -> Any:
    if vector.is_float:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    return (builder.icmp_signed if vector.is_signed else builder.icmp_unsigned)(symbol, a, b)


def converted(context: Any, builder: Any, value: Any, given: Vector, wanted: Vector) -> Any:
    """Each lane's value in the dtype of `wanted`."""
    if given == wanted:
        return value
    widens = getattr(given.dtype, "bitwidth", 1) < wanted.dtype.bitwidth
    if given.is_float and wanted.is_float:
        step = builder.fpext if widens else builder.fptrunc
    elif given.is_float:
        step = builder.fptosi if wanted.is_signed else builder.fptoui
    elif wanted.is_float:
        step = builder.sitofp if given.is_signed else builder.uitofp
    else:
        step = (builder.sext if given.is_signed else builder.zext) if widens else builder.trunc
    return step(value, context.get_value_type(wanted))


def _define(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Make `function(a, b)` work on vectors, as `emit(builder, vector type, a, b)`."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vector = common_type(a, b)
            return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, operands = as_vectors(context, builder, signature.args, values)
        return emit(builder, vector, *operands)

    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *pair)(lower)


def _define_arithmetic(name: str, floating: str, signed: str, unsigned: str) -> None:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        return getattr(builder, floating if vector.is_float else signed if vector.is_signed else unsigned)(a, b)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(function: Any, symbol: str) -> None:
    _define(function, lambda builder, vector, a, b: compare(builder, vector, symbol, a, b), gives_mask=True)


# Each operator, with LLVM's instruction for floats, for signed integers and for unsigned ones.
for _row in (
    ("add", "fadd", "add", "add"),
    ("sub", "fsub", "sub", "sub"),
    ("mul", "fmul", "mul", "mul"),
    ("truediv", "fdiv", "", ""),
    ("and", "", "and_", "and_"),
    ("or", "", "or_", "or_"),
    ("xor", "", "xor", "xor"),
    ("lshift", "", "shl", "shl"),
    ("rshift", "", "ashr", "lshr"),
):
    _define_arithmetic(*_row)
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_comparison(getattr(operator, _name), _symbol)
