"""What the processors can do, found without importing torch."""

import os
import shutil
from functools import cache
from pathlib import Path


@cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. Emulated, it is far slower than float32."""
    ceiling = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL").upper()
    if not any(word in ceiling for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10")):
        return False
    facts = Path("/proc/cpuinfo")
    return facts.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(facts.read_text().split())


def has_nvidia_driver() -> bool:
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None
