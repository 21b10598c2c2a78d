"""Runs a CUDA kernel's machine code for sm_90, one warp at a time, and counts the instructions that it issues.

It knows the instructions that the HMM's CUDA kernels use, and blocks of one warp. Lanes that part ways run from the
lowest address, and so meet again as early as they can. NVIDIA documents few of these instructions, so compare a
job's result with the CPU's before trusting its count.
"""

import ctypes
import functools
import operator
import re
import subprocess
import tempfile
from collections import Counter, defaultdict

import numpy as np
from cuda import pathfinder
from cuda.bindings import nvrtc

from tests.emulator.streams import current_stream

LANES = np.arange(32)
PARAMETERS, SHARED_BYTES = 0x210, 0x400  # Where they start in the constant bank; what the driver reserves.
COMPARISONS = {name.upper(): getattr(operator, name) for name in ("lt", "le", "eq", "ne", "ge", "gt")}
JOINS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
IGNORED = {"BSSY", "BSYNC", "NOP", "WARPSYNC", "YIELD"}
LOW = 0xFFFFFFFF

issued = Counter()  # By opcode, since it was last cleared.


@functools.cache
def disassembled(code, options):
    """Each instruction's guard, opcode, modifiers and operands; and where each label is."""
    options = [option.encode() for option in (*options, "-ftz=true", "-arch=sm_90")]
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, len(options), options) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)
    nvrtc.nvrtcGetCUBIN(program, cubin := b" " * nvrtc.nvrtcGetCUBINSize(program)[1])
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(cubin)
        text = subprocess.check_output([pathfinder.find_nvidia_binary_utility("nvdisasm"), "-c", file.name], text=True)
    instructions, labels = [], {}
    for line in text.replace(".reuse", "").splitlines():
        if found := re.match(r"\s+/\*\w+\*/\s+(?:@(\S+) )?([\w.]+)(.*?) ?;", line):
            opcode, *modifiers = found[2].split(".")
            instructions.append((found[1] or "PT", opcode, modifiers, [part.strip() for part in found[3].split(",")]))
        elif line.endswith(":"):
            labels[f"`({line[:-1]})"] = len(instructions)
    return instructions, labels


def signed(words):
    return (words ^ 1 << 31) - (1 << 31)


@functools.cache
def later(register, part):
    """The name of the register so many after this one."""
    return re.sub(r"\d+", lambda number: str(int(number[0]) + part), register)


def is_predicate(operand):
    return operand.lstrip("!U").startswith("P")


def by_table(table, a, b, c):
    """The function of three inputs that has this truth table, bit by bit."""
    terms = ((a if i & 4 else ~a) & (b if i & 2 else ~b) & (c if i & 1 else ~c) for i in range(8) if table >> i & 1)
    return functools.reduce(operator.or_, terms, a & ~a)


class Warp:
    """Words are held as int64, so that sums keep their carries. A uniform register has its value in every lane."""

    def __init__(self, constants, block, shared_bytes):
        self.constants, self.special = constants, {"SR_TID.X": LANES, "SR_CTAID.X": LANES * 0 + block}
        self.shared, self.active = np.zeros(shared_bytes + 4 * SHARED_BYTES, np.uint8), LANES >= 0
        self.registers = defaultdict(lambda: LANES * 0)

    def run(self, instructions, labels):
        places = LANES * 0
        while (here := places.min()) < len(instructions):
            guard, opcode, modifiers, operands = instructions[here]
            issued[opcode] += 1
            self.active = (places == here) & self.flag(guard)
            places[places == here] += 1
            if opcode == "EXIT":
                places[self.active] = len(instructions)
            elif opcode == "BRA" and "DIV" not in modifiers:  # That kind is taken if lanes have failed to meet.
                places[self.active & (len(operands) == 1 or self.flag(operands[0]))] = labels[operands[-1]]
            elif opcode not in {"BRA", *IGNORED} and self.active.any():
                getattr(self, opcode.removeprefix("U"))(modifiers, *operands)

    def flag(self, name):
        return (name.endswith("PT") | (self.registers[name.lstrip("!")] != 0)) ^ name.startswith("!")

    def word(self, name, part=0):
        """A source's bits, or those of a later register of the same operand. A negated one is 2³² less it."""
        if name.lstrip("-").startswith("0x"):
            return LANES * 0 + (int(name, 16) >> 32 * part & LOW)
        if name[0] in "-~":
            return (self.word(name[1:]) ^ LOW) + (name[0] == "-")
        return self.registers[later(name, part)]

    def wide(self, name):
        return self.word(name) | self.word(name, 1) << 32

    def real(self, name, dtype=np.float64):
        if "R" not in name:
            return np.full(32, float(name.replace("QNAN", "NAN")), dtype)
        bare = name.strip("-|")
        value = self.wide(bare).view(dtype) if dtype == np.float64 else self.word(bare).astype(np.uint32).view(dtype)
        value = np.abs(value) if "|" in name else value
        return -value if name.startswith("-") else value

    def set(self, name, value, words=1):
        value = value if np.ndim(value) else np.full(32, value)
        if value.dtype.kind == "f":
            value, words = value.view(f"i{value.itemsize}"), value.itemsize // 4
        for part in range(words * (not name.endswith(("Z", "PT")))):
            new, target = value.astype(np.int64) >> 32 * part & LOW, later(name, part)
            uniform = name.startswith("U")
            self.registers[target] = (
                LANES * 0 + new[self.active][0] if uniform else np.where(self.active, new, self.registers[target])
            )

    def set_sum(self, modifiers, target, operands, terms):
        """Operands that are predicates come first for the carries out, and last for those in."""
        outputs = [name for name in operands[:2] if is_predicate(name)]
        inputs = [name for name in operands[2:] if is_predicate(name) and "X" in modifiers]
        total = terms(*(name for name in operands if not is_predicate(name))) + sum(map(self.flag, inputs))
        self.set(target, total)
        for i, name in enumerate(outputs):
            self.set(name, total >> 32 > i)

    # Moves and memory.

    def MOV(self, modifiers, target, source):
        self.set(target, self.special.get(source, self.word(source)))

    S2R = S2UR = R2UR = MOV

    def CS2R(self, modifiers, target, source):
        self.set(target, 0, words=2)

    def HFMA2(self, modifiers, target, a, b, high, low):
        self.set(target, np.array([float(low), float(high)], np.float16).view(np.uint32)[0])

    def places(self, operand, base=0):
        parts = operand[operand.rindex("[") + 1 : -1].split("+")
        addends = (signed(self.word(part)) if "." not in part else self.wide(part[:-3]) for part in parts)
        return (base + sum(addends))[self.active].tolist()

    def size(self, modifiers):
        return next((int(bits.strip("U")) // 8 for bits in modifiers if bits.strip("U").isdigit()), 4)

    def LDG(self, modifiers, target, address, base=0):
        size, words = self.size(modifiers), np.zeros((32, 4), np.uint32)
        found = b"".join(ctypes.string_at(place, size).ljust(16, b"\0") for place in self.places(address, base))
        words[self.active] = np.frombuffer(found, np.uint32).reshape(-1, 4)
        for part in range(max(1, size // 4)):
            self.set(later(target, part), words[:, part])

    def STG(self, modifiers, address, source, base=0):
        words = np.column_stack([self.word(source, part) for part in range(4)]).astype(np.uint32)
        for place, own in zip(self.places(address, base), words[self.active], strict=True):
            ctypes.memmove(place, own.ctypes.data, self.size(modifiers))

    def LDC(self, modifiers, target, address):
        self.LDG(modifiers, target, address, self.constants.ctypes.data)

    def LDS(self, modifiers, target, address):
        self.LDG(modifiers, target, address, self.shared.ctypes.data)

    def STS(self, modifiers, address, source):
        self.STG(modifiers, address, source, self.shared.ctypes.data)

    # Integers.

    def IADD3(self, modifiers, target, *operands):
        self.set_sum(modifiers, target, operands, lambda *terms: sum(map(self.word, terms)))

    VIADD = IADD3

    def IMAD(self, modifiers, target, a, b, c, carry="!PT"):
        if "WIDE" in modifiers or "HI" in modifiers:
            factors = (self.word(name) if "U32" in modifiers else signed(self.word(name)) for name in (a, b))
            whole = operator.mul(*factors) + self.wide(c)
            return self.set(target, whole >> 32) if "HI" in modifiers else self.set(target, whole, words=2)
        self.set(target, self.word(a) * self.word(b) + self.word(c) + self.flag(carry))

    def LEA(self, modifiers, target, *operands):
        def terms(a, b, *rest):
            low, shift = self.word(a), int(rest[-1], 16)
            high = signed(low) >> 32 if "SX32" in modifiers else self.word(rest[0])
            return ((high << shift | low >> 32 - shift if "HI" in modifiers else low << shift) & LOW) + self.word(b)

        self.set_sum(modifiers, target, operands, terms)

    def SHF(self, modifiers, target, low, shift, high):
        both = (self.word(low) | self.word(high) << 32).view(np.int64 if modifiers[1][0] == "S" else np.uint64)
        shift = np.minimum(self.word(shift), int(modifiers[1][1:])).astype(both.dtype)
        shifted = (both << shift if modifiers[0] == "L" else both >> shift).view(np.int64)
        self.set(target, shifted >> 32 * ("HI" in modifiers))

    def LOP3(self, modifiers, *operands):
        *targets, a, b, c, table, _ = operands
        result = by_table(int(table, 16), *map(self.word, (a, b, c))) & LOW
        for name in targets:
            self.set(name, result != 0 if is_predicate(name) else result)

    def VIMNMX(self, modifiers, target, *operands):
        values = [self.word(name) if "U32" in modifiers else signed(self.word(name)) for name in operands[:-1]]
        self.set(target, np.where(self.flag(operands[-1]), np.min(values, axis=0), np.max(values, axis=0)))

    VIMNMX3 = VIMNMX

    def PRMT(self, modifiers, target, low, order, high):
        both, picks = self.word(low) | self.word(high) << 32, (self.word(order) >> 4 * i & 15 for i in range(4))
        picked = ((both >> 8 * (pick & 7) & 255, pick > 7) for pick in picks)  # A pick above 7 takes the byte's sign.
        self.set(
            target, sum(np.where(sign, 255 * (byte > 127), byte) << 8 * i for i, (byte, sign) in enumerate(picked))
        )

    def SEL(self, modifiers, target, a, b, first):
        self.set(target, np.where(self.flag(first), self.word(a), self.word(b)))

    # Predicates.

    def ISETP(self, modifiers, target, _, a, b, other, lower=None):
        a, b = (self.word(name) & LOW if "U32" in modifiers else signed(self.word(name) & LOW) for name in (a, b))
        holds = COMPARISONS[modifiers[0]](a, b)
        if lower:  # The outcome for the low words decides, if the high ones are equal.
            holds = np.where(a == b, self.flag(lower), holds)
        self.set(target, JOINS[modifiers[1 + ("U32" in modifiers)]](holds, self.flag(other)))

    def DSETP(self, modifiers, target, _, a, b, other, dtype=np.float64):
        a, b = self.real(a, dtype), self.real(b, dtype)
        holds = np.where(np.isnan(a) | np.isnan(b), modifiers[0].endswith("U"), COMPARISONS[modifiers[0][:2]](a, b))
        self.set(target, JOINS[modifiers[-1]](holds, self.flag(other)))

    FSETP = functools.partialmethod(DSETP, dtype=np.float32)

    def PLOP3(self, modifiers, target, _, a, b, c, table, __):
        self.set(target, by_table(int(table, 16), *map(self.flag, (a, b, c))))

    def P2R(self, modifiers, target, _, others, mask):
        flags = sum(self.flag(f"P{i}").astype(np.int64) << i for i in range(7))
        self.set(target, flags & self.word(mask) | self.word(others) & ~self.word(mask))

    # Floating point.

    def DFMA(self, modifiers, target, a, b, c):
        self.set(target, (self.real(a).astype(np.longdouble) * self.real(b) + self.real(c)).astype(np.float64))

    def DMUL(self, modifiers, target, a, b):
        self.set(target, self.real(a) * self.real(b))

    def DADD(self, modifiers, target, a, b):
        self.set(target, self.real(a) + self.real(b))

    def FSEL(self, modifiers, target, a, b, first):
        self.set(target, np.where(self.flag(first), self.real(a, np.float32), self.real(b, np.float32)))

    def I2F(self, modifiers, target, source):
        assert modifiers == ["F64"]
        self.set(target, signed(self.word(source)).astype(np.float64))

    def MUFU(self, modifiers, target, source):
        assert modifiers == ["RCP64H"]
        self.set(target, (1 / (self.word(source) << 32).view(np.float64)).view(np.int64) >> 32)

    # The warp.

    def SHFL(self, modifiers, _, target, source, flip, __):
        assert modifiers == ["BFLY"]
        self.set(target, self.word(source)[LANES ^ self.word(flip)])

    def MATCH(self, modifiers, *operands):
        """With these two it only tells BRA.DIV whether the lanes have met."""

    REDUX = VOTEU = MATCH


class RawKernel:
    """Stands in for the emulator's."""

    shared_size_bytes = 0

    def __init__(self, code, name, options):
        self.program = disassembled(code, options)

    def __call__(self, grid, block, args, shared_mem):
        assert block == (32,)
        current_stream().start_work()
        layout = np.dtype([(f"{i}", argument.dtype) for i, argument in enumerate(args)], align=True)
        constants = np.zeros(PARAMETERS + layout.itemsize, np.uint8)
        constants[:24].view(np.uint32)[:] = 32, 1, 1, *grid, 1, 1
        for name, argument in zip(layout.names, args, strict=True):
            constants[PARAMETERS:].view(layout)[name] = argument
        with np.errstate(all="ignore"):
            for block_id in range(*grid):
                Warp(constants, block_id, shared_mem).run(*self.program)
