"""Explicit vectors for Numba loops, on any processor.

A vector has a dtype and a compile-time number of lanes, and LLVM keeps it in as many registers as it takes:
256 lanes of uint16 are eight AVX-512 registers. The operators + - * / & | ^ << >> and comparisons work lane
by lane and keep the dtype; a scalar operand is cast to it. Nothing checks bounds, and indices do not wrap.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

REGISTER_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32  # For tuning only.
_I32 = ir.IntType(32)
_literal_intrinsic = intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = types.unliteral(dtype), lanes
        super().__init__(f"Vector({self.dtype}, {lanes})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return getattr(self.dtype, "signed", False)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _lanes(indices: Any) -> Any:
    return ir.Constant(ir.VectorType(_I32, len(indices)), list(indices))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, given, wanted.dtype), _I32(0))
    return builder.shuffle_vector(first, empty, _lanes([0] * wanted.lanes))


def _common(*operands: Any) -> Vector | None:
    """The one vector type among the operands, if the others are scalars."""
    vectors = {operand for operand in operands if not isinstance(operand, types.Number | types.Boolean)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, Vector) else None


def _operands(context: Any, builder: Any, given: Any, values: Any) -> tuple[Vector, list[Any]]:
    vector = _common(*given)
    assert vector is not None
    return vector, [_as_vector(context, builder, v, t, vector) for v, t in zip(values, given, strict=True)]


def _call(builder: Any, name: str, result: Any, overloaded: Any, *values: Any, **flags: Any) -> Any:
    """Call the LLVM intrinsic `name` for the type `overloaded`."""
    suffix = overloaded.intrinsic_name if not isinstance(overloaded, ir.VectorType) else None
    suffix = suffix or f"v{overloaded.count}{overloaded.element.intrinsic_name}"
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), values, **flags
    )


def _compare(builder: Any, vector: Vector, symbol: str, a: Any, b: Any) -> Any:
    if vector.is_float:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    return (builder.icmp_signed if vector.is_signed else builder.icmp_unsigned)(symbol, a, b)


def _define(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Make `function(a, b)` work on vectors, as `emit(builder, vector type, a, b)`."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vector = _common(a, b)
            return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, operands = _operands(context, builder, signature.args, values)
        return emit(builder, vector, *operands)

    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *pair)(lower)


def _define_arithmetic(name: str, floating: str, signed: str, unsigned: str) -> None:
    def emit(builder: Any, vector: Vector, a: Any, b: Any) -> Any:
        return getattr(builder, floating if vector.is_float else signed if vector.is_signed else unsigned)(a, b)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(function: Any, symbol: str) -> None:
    _define(function, lambda builder, vector, a, b: _compare(builder, vector, symbol, a, b), gives_mask=True)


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


def _pointer(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    """The address of `array[index]`, the first two arguments, as a pointer to a vector."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        parts = [(values[1], index_type)]
    index = [context.cast(builder, value, given, types.intp) for value, given in parts]
    assert len(index) == array_type.ndim, "an index is needed for each axis"
    array = context.make_array(array_type)(context, builder, values[0])
    address = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(address, context.get_value_type(vector).as_pointer())


@_literal_intrinsic
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` elements along the last axis, from `array[index]` on. A vector as `lanes` gives its own number."""
    if not isinstance(lanes, types.IntegerLiteral | Vector):
        return None
    vector = Vector(array.dtype, lanes.lanes if isinstance(lanes, Vector) else lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, signature, values, vector)
        return builder.load(pointer, align=1, typ=context.get_value_type(vector))

    return vector(array, index, lanes), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes along the last axis, from `array[index]` on, converted to the array's dtype."""
    stored = Vector(array.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = _converted(context, builder, values[2], vector, stored)
        builder.store(value, _pointer(context, builder, signature, values, stored), align=1)

    return types.void(array, index, vector), emit


@intrinsic
def stream(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """As `store`, but past the cache, which saves reading the line first. The address must be aligned to the vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values, vector)
        written = builder.store(values[2], pointer, align=vector.lanes * vector.dtype.bitwidth // 8)
        written.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))

    return (types.void(array, index, vector), emit) if vector.dtype == array.dtype else None


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing `array[index]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values, Vector(types.uint8, 1))
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        function = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        declared = cgutils.get_or_insert_function(builder.module, function, "llvm.prefetch.p0")
        builder.call(declared, [pointer, _I32(0), _I32(3), _I32(1)])

    return types.void(array, index), emit


def _dtype(like: Any) -> Any:
    return like.instance_type if isinstance(like, types.NumberClass) else like.dtype


@_literal_intrinsic
def full(typing: Any, lanes: Any, value: Any, dtype: Any) -> Any:
    """`value` in every lane. `dtype` is a NumPy scalar type, or an array or vector whose dtype to take."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(_dtype(dtype), lanes.literal_value)
    return vector(lanes, value, dtype), lambda c, builder, _, values: _as_vector(c, builder, values[1], value, vector)


def _converted(context: Any, builder: Any, value: Any, given: Vector, wanted: Vector) -> Any:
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


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each lane's value in another dtype, as `astype` gives it."""
    wanted = Vector(_dtype(dtype), vector.lanes)
    return wanted(vector, dtype), lambda c, builder, _, values: _converted(c, builder, values[0], vector, wanted)


@intrinsic
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another dtype. A mask has one bit a lane."""
    bits = getattr(vector.dtype, "bitwidth", 1) * vector.lanes
    wanted = Vector(_dtype(dtype), bits // _dtype(dtype).bitwidth)
    return wanted(vector, dtype), lambda c, builder, _, values: builder.bitcast(values[0], c.get_value_type(wanted))


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes where the comparison `mask` holds, and `b` elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_operands(context, builder, (a, b), values[1:])[1])

    vector = _common(a, b)
    return vector and (vector(mask, a, b), emit)


def _chooser(symbol: str) -> Any:
    @intrinsic
    def choose(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector, operands = _operands(context, builder, (a, b), values)
            return builder.select(_compare(builder, vector, symbol, *operands), *operands)

        vector = _common(a, b)
        return vector and (vector(a, b), emit)

    return choose


maximum, minimum = _chooser(">"), _chooser("<")


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c on floats, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, (a, b, c), values)[1]
        return _call(builder, "fmuladd", operands[0].type, operands[0].type, *operands)

    vector = _common(a, b, c)
    return vector and (vector(a, b, c), emit)


@intrinsic
def popcount(typing: Any, value: Any) -> Any:
    """The number of set bits of an integer, or of each lane."""
    return value(value), lambda _, builder, __, v: _call(builder, "ctpop", v[0].type, v[0].type, v[0])


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    """The index of an integer's lowest set bit."""
    return value(value), lambda _, builder, __, v: builder.cttz(v[0], cgutils.false_bit)


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A comparison of up to 64 lanes as a uint64, with lane i in bit i."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), emit


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    """One lane, as a scalar."""
    return vector.dtype(vector, index), lambda _, builder, __, values: builder.extract_element(*values)


def _reducer(floating: str, signed: str, unsigned: str) -> Any:
    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            name = floating if vector.is_float else signed if vector.is_signed else unsigned
            wide = values[0].type
            start = [ir.Constant(wide.element, -0.0)] if name == "fadd" else []
            flags = ("reassoc", "nnan") if vector.is_float else ()
            return _call(builder, f"vector.reduce.{name}", wide.element, wide, *start, *values, fastmath=flags)

        return vector.dtype(vector), emit

    return reduce


# Over the lanes of one vector, in its dtype. No lane may be NaN.
total, largest, smallest = (
    _reducer("fadd", "add", "add"),
    _reducer("fmax", "smax", "umax"),
    _reducer("fmin", "smin", "umin"),
)


def shuffler(*order: int) -> Any:
    """A function of two like vectors that gives the lanes `order` of the two laid end to end."""

    @intrinsic
    def shuffle(typing: Any, a: Any, b: Any) -> Any:
        result = Vector(a.dtype, len(order))
        return result(a, b), lambda _, builder, __, values: builder.shuffle_vector(*values, _lanes(order))

    return shuffle


def has_avx512(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2].split(",")


def _compressed(context: Any, builder: Any, mask: Any, vector: Any) -> Any:
    """The lanes where `mask` holds, moved to the front. Without AVX-512 a table gives the order of eight."""
    wide = vector.type
    result = ir.Constant(wide, ir.Undefined)
    if has_avx512(context):
        return _call(builder, "experimental.vector.compress", wide, wide, vector, mask, result)
    orders = bytes(lane for chosen in range(256) for lane in sorted(range(8), key=lambda i: ~chosen >> i & 1))
    table = context.insert_unique_const(builder.module, "lane_orders", cgutils.make_bytearray(orders))
    row, row_type = builder.zext(builder.bitcast(mask, ir.IntType(8)), _I32), ir.VectorType(ir.IntType(8), 8)
    order = builder.load(builder.gep(builder.bitcast(table, row_type.as_pointer()), [row]), align=1)
    order = builder.zext(order, ir.VectorType(_I32, 8))
    for i in map(_I32, range(8)):  # LLVM makes one permutation of these.
        result = builder.insert_element(result, builder.extract_element(vector, builder.extract_element(order, i)), i)
    return result


@intrinsic
def append(typing: Any, array: Any, end: Any, mask: Any, vector: Any) -> Any:
    """Write the lanes where `mask` holds from `array[end]` on, and give the new end.

    The lanes are a multiple of 16, and the array needs room for all of them.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step, at = 16 if has_avx512(context) else 8, values[1]
        for first in range(0, vector.lanes, step):
            chosen, part = (builder.shuffle_vector(v, v, _lanes(range(first, first + step))) for v in values[2:])
            pointer = _pointer(context, builder, signature, [values[0], at], Vector(array.dtype, step))
            builder.store(_compressed(context, builder, chosen, part), pointer, align=1)
            at = builder.add(at, builder.ctpop(builder.zext(builder.bitcast(chosen, ir.IntType(step)), at.type)))
        return at

    return (types.uint64(array, types.uint64, mask, vector), emit) if vector.dtype == array.dtype else None


@_literal_intrinsic
def repeat(typing: Any, vector: Any, count: Any) -> Any:
    """A tuple of `count` copies of a vector, which stay in registers if all indices into it are constants."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    result = types.UniTuple(vector, count.literal_value)
    return result(vector, count), lambda c, builder, _, v: c.make_tuple(builder, result, [v[0]] * len(result))


def unrolled(function: Any) -> Any:
    """A function of (n, arguments) that gives the tuple of `function(i, *arguments)` for i in range(n).

    LLVM gives up unrolling a long loop, and its vectors then go through memory. This leaves it no choice.
    """

    @_literal_intrinsic
    def each(typing: Any, count: Any, arguments: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None
        callee = types.Dispatcher(function)
        call = callee.get_call_type(typing, (types.int64, *map(types.unliteral, arguments)), {})
        result = types.UniTuple(call.return_type, count.literal_value)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given, run = cgutils.unpack_tuple(builder, values[1]), context.get_function(callee, call)
            items = [run(builder, [ir.IntType(64)(i), *given]) for i in range(len(result))]
            return context.make_tuple(builder, result, items)

        return result(count, arguments), emit

    return each
