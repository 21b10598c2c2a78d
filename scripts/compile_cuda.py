"""Compile every variant of every CUDA kernel with NVRTC, which needs no GPU.

Fails on an error, a warning, a register spill or a stack frame (both live in slow local memory), a .cu file that
no operation uses, or an operation whose loop and CUDA kernel differ in their parameters.
Give names, or their beginnings, to compile only those.
"""

import hashlib
import importlib
import inspect
import pkgutil
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cuda.bindings import nvrtc

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import gpukern  # noqa: E402
from gpukern.devices import Operation, cuda_source  # noqa: E402

ARCHITECTURES = ("sm_75", "sm_90", "sm_100")
FAULT = re.compile(rb"warning|[1-9]\d* bytes (spill|stack frame)")
PASSED = ROOT / ".cache" / "nvrtc"


def operations() -> list[Operation]:
    found = {}
    for module in pkgutil.walk_packages(gpukern.__path__, "gpukern."):
        if not module.name.endswith("__main__"):
            members = vars(importlib.import_module(module.name)).values()
            found |= {member.name: member for member in members if isinstance(member, Operation)}
    return list(found.values())


def signature_faults(operation: Operation) -> list[str]:
    loop = operation.loop
    if not hasattr(loop, "py_func"):
        loop = loop(**{name: operation.variants[0].get(name, 1) for name in inspect.signature(loop).parameters})
    on_cpu = list(inspect.signature(loop.py_func).parameters)[2:]
    on_gpu = [parameter.name for parameter in cuda_source.parameters(operation.name)][1:]
    return [] if on_cpu == on_gpu else [f"{operation.name}: the loop takes {on_cpu}, the CUDA kernel {on_gpu}"]


def compile_fault(title: str, text: str, architecture: str) -> str | None:
    # CuPy adds -ftz=true to the options that it is given.
    options = [*cuda_source.OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
    passed = PASSED / hashlib.sha256(repr((text, options, FAULT, nvrtc.nvrtcVersion())).encode()).hexdigest()[:24]
    if passed.exists():
        return None
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS or FAULT.search(log):
        return f"{title} on {architecture}:\n{log.decode()}"
    passed.touch()
    return None


def main(prefixes: list[str]) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    chosen = [operation for operation in operations() if operation.name.startswith(tuple(prefixes) or "")]
    faults = [fault for operation in chosen for fault in signature_faults(operation)]
    if not prefixes:
        unused = {path.stem for path in cuda_source.FOLDER.glob("*.cu")} - {op.name for op in chosen}
        faults += [f"no operation uses {name}.cu" for name in sorted(unused)]
    jobs = [
        (f"{operation.name} {variant}", cuda_source.source(operation, variant), architecture)
        for operation in chosen
        for variant in operation.variants
        for architecture in ARCHITECTURES
    ]
    with ProcessPoolExecutor() as pool:
        faults += filter(None, pool.map(compile_fault, *zip(*jobs, strict=True)))
    print(*faults, f"NVRTC: {len(chosen)} CUDA kernels, {len(jobs)} builds, {len(faults)} faults", sep="\n")
    return 1 if faults or not jobs else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
