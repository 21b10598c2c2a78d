"""Explicit vectors for Numba loops, on any processor, and every other use of LLVM's intrinsics.

A vector has a dtype and a compile-time number of lanes, and LLVM keeps it in as many registers as it takes:
256 lanes of uint16 are eight AVX-512 registers. The operators + - * / & | ^ << >> and comparisons work lane
by lane and keep the dtype; a scalar operand is cast to it.
"""

# These are not lazy: Numba must know the operators before it starts to compile a loop.
from gpukern.devices.simd.bit_logic import bit_sum, equalities, high_word, lowest_bit, popcount
from gpukern.devices.simd.byte_tables import look_up, sums_of_eight
from gpukern.devices.simd.denormals import without_denormals
from gpukern.devices.simd.features import CACHE_LINE, HAS_AVX2, HAS_AVX512
from gpukern.devices.simd.lanes import (
    bits,
    convert,
    fma,
    full,
    lane,
    largest,
    maximum,
    minimum,
    permute,
    reinterpret,
    saturating_add,
    shuffler,
    total,
    where,
)
from gpukern.devices.simd.memory import aligned, append, gather, get, load, prefetch, put, scratch, store, stream
from gpukern.devices.simd.transposing import transpose
from gpukern.devices.simd.unrolling import keep_loops, repeat, unrolled
