"""The cores, memory and device that this process may use. torch is imported only once there is work for it."""

import gc
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cache_tool.errors import CachetoolError, InputError
from cache_tool.system.process import return_freed_memory

# First guesses at a device's worth in CPU cores. Finished artifacts correct them.
GPU_CORES = {"cuda": 200, "mps": 15}
_NO_DEVICES = 6  # nvidia-smi's exit status where a batch system has hidden every card.
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
sharers = 0  # On a worker, how many workers divide these cores and this memory. The runner sets it.


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in the named files, for this process's cgroup and each one above it that sets them."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            files = [CGROUPS / controllers / folder / name for name in names]
            words = [word for file in files if file.exists() for word in file.read_text().split()]
            if words and all(word.isdigit() for word in words):  # No limit reads "max" or "-1".
                yield [int(word) for word in words]


def affinity() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cores() -> int:
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    allowed = min([len(affinity()), *(math.ceil(quota / period) for quota, period in quotas)])
    return max(1, allowed // max(1, sharers))


def memory() -> int:
    """Bytes of memory. ``CACHETOOL_MEMORY_GB`` lowers it, for machines that are shared by agreement."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [limit for (limit,) in _limits("memory", "memory.max", "memory.limit_in_bytes")]
    if asked := os.environ.get("CACHETOOL_MEMORY_GB"):
        try:
            limits.append(max(0, int(float(asked) * 1e9)))
        except (ValueError, OverflowError):
            raise InputError(f"CACHETOOL_MEMORY_GB must be a number, not {asked!r}.") from None
    return min(limits) // max(1, sharers)


def spare_memory() -> int:
    """Bytes that data may occupy. The rest is left for activations and for other programs."""
    import psutil

    return_freed_memory()
    return min(memory(), psutil.virtual_memory().available // max(1, sharers)) // 2


@dataclass(frozen=True)
class Processor:
    """What one process has to work with."""

    device: str  # cpu, cuda or mps.
    label: str
    speed: float  # In the cores of ``Cost.work``.
    cores: int
    memory: float  # Bytes that data may occupy on the host.
    gpu_memory: float = 0

    @property
    def kind(self) -> str:
        """Earlier runs correct the estimates only of the same kind."""
        return "cpu-bfloat16" if self.device == "cpu" and self.speed == self.cores else self.device


@cache
def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 itself. Emulated, it is far slower than float32."""
    ceiling = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL").upper()
    if not any(word in ceiling for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10")):
        return False
    facts = Path("/proc/cpuinfo")
    return facts.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(facts.read_text().split())


def has_nvidia_driver() -> bool:
    """Whether this process is meant to have a card. Nodes without one often have nvidia-smi too."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    status = None
    if shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.TimeoutExpired):
            status = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30, check=False).returncode
    return status == 0 or (status != _NO_DEVICES and Path("/dev/nvidiactl").exists())


def _cuda_problem() -> str:
    import torch

    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return f"torch {torch.__version__} was built without CUDA"
        return (
            f"torch {torch.__version__} needs a driver for CUDA {torch.version.cuda}, and this one is older or broken"
        )
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built, default=0):
        return f"torch {torch.__version__} has no code for a card of compute capability {major}.{minor}"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""


def choose_device(name: str) -> str:
    """The device that ``--device`` stands for. A GPU that is there and cannot be used is an error."""
    import torch

    if name in ("auto", "cuda") and (torch.cuda.is_available() or has_nvidia_driver()):
        if problem := _cuda_problem():
            raise CachetoolError(
                f"This machine has an NVIDIA GPU that cannot be used: {problem}. Update the driver, or install a torch "
                "that suits the card and the driver (https://pytorch.org/get-started/locally). "
                "To go on without it, far more slowly, give --device cpu."
            )
        return "cuda"
    if name in ("auto", "mps") and torch.backends.mps.is_available():
        return "mps"
    if name not in ("auto", "cpu"):
        raise InputError(f"--device {name} is not available here. Use --device auto or cpu.")
    return "cpu"


def gpu_memory() -> int:
    """The bytes that a job can have on the CUDA device. The driver counts what torch keeps for reuse as taken."""
    from torch import cuda

    gc.collect()  # An earlier job's tensors may be held by cycles, and would count as taken.
    return cuda.mem_get_info()[0] + cuda.memory_reserved() - cuda.memory_allocated()


def processor(name: str) -> Processor:
    device, count = name if name == "cpu" else choose_device(name), cores()
    host = count, spare_memory()
    if device == "cpu":
        label = f"{count} CPU core{'s' * (count > 1)}"
        return Processor(device, label, count if cpu_has_bfloat16() else count / 2, *host)
    if device == "mps":
        return Processor(device, "the Apple GPU (mps)", GPU_CORES[device], *host)
    from torch import cuda

    card = cuda.get_device_name() if cuda.is_initialized() else "a GPU"
    return Processor(device, f"{card} (cuda)", GPU_CORES[device], *host, gpu_memory())
