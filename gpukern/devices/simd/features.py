"""What the processor that Numba compiles for can do."""

from numba.core import codegen, config

CACHE_LINE = 64  # Bytes.
# NUMBA_CPU_FEATURES, where it is set, stands in for the host's features.
HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)
