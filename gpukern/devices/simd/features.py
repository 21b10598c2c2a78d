"""What the processor that Numba compiles for can do."""

from numba.core import codegen, config

CACHE_LINE = 64  # Bytes.
# NUMBA_CPU_FEATURES, where it is set, stands in for the host's features.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX2, HAS_AVX512 = "+avx2" in _FEATURES, "+avx512f" in _FEATURES
