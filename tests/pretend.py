"""A GPU for machines without one. The CPU computes, and each storage remembers where it is supposed to be.

It refuses what a real device refuses, and counts each time that the host would wait. It knows no kernels or streams.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
WAITING = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten.bincount)
ACROSS_DEVICES = (aten.copy_, aten.set_)
INDEXING = (aten.index, aten.index_put_, aten.index_put)
NORMS = (aten.native_layer_norm, aten.native_group_norm)


def place(tensor):
    return getattr(tensor.untyped_storage(), "place", "host")


def put(tensor, where):
    tensor.untyped_storage().place = where
    return tensor


def tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


class Kernels(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operator, types, given=(), named=None):
        with torch._C.DisableTorchFunction():
            inputs, name = tensors((given, named)), operator.overloadpacket
            on_device = any(place(one) == "device" for one in inputs)
            if on_device:
                self.gpu.check(name, inputs)
            result = operator(*given, **named or {})
            for made in tensors(result) if on_device and name not in ACROSS_DEVICES else ():
                assert self.gpu.kind != "mps" or made.dtype != torch.float64, f"MPS has no float64, in {name}"
                put(made, "device")
            return result


class Methods(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, given=(), named=None):
        named, name = dict(named or {}), getattr(function, "__name__", "")
        on_device = bool(given) and isinstance(given[0], torch.Tensor) and place(given[0]) == "device"
        if name == "__get__" and on_device:
            kind = self.gpu.kind
            answers = {"device": torch.device(kind)} | {f"is_{one}": one == kind for one in ("cpu", "cuda", "mps")}
            if (asked := getattr(function.__self__, "__name__", "")) in answers:
                return answers[asked]
        if on_device and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device has no numpy array.")
        if on_device and name == "__deepcopy__":
            return given[0].clone()
        self.gpu.waits += on_device and name == "tolist"
        if name in ("to", "cpu", "cuda"):
            return self.move(given[0], [name] if name != "to" else list(given[1:]), named)
        if named.get("device") is None:
            return function(*given, **named)
        where = "host" if torch.device(named["device"]).type == "cpu" else "device"
        result = function(*given, **named | {"device": "cpu"})
        if not isinstance(result, torch.Tensor):
            return result
        self.gpu.waits += where == "device" and name == "tensor"
        shared = any(result.untyped_storage() is one.untyped_storage() for one in tensors(given))
        return put(result.clone() if shared else result, where)

    def move(self, tensor, words, named):
        words += [named.get("device"), named.get("dtype")]
        like = next((word for word in words if isinstance(word, torch.Tensor)), tensor)
        dtype = next((word for word in words if isinstance(word, torch.dtype)), like.dtype)
        target = next((torch.device(word) for word in words if isinstance(word, str | torch.device)), None)
        to_device = target.type != "cpu" if target else place(like) == "device"
        options = {key: named[key] for key in ("copy", "memory_format") if key in named}
        if to_device == (place(tensor) == "device"):
            return tensor.to(dtype, **options)
        self.gpu.waits += not (place(tensor) == "pinned" and named.get("non_blocking"))
        moved = put(tensor.to(dtype, **options | {"copy": True}), "device" if to_device else "host")
        assert self.gpu.kind != "mps" or not to_device or dtype != torch.float64, "MPS has no float64."
        return moved


class Gpu:
    def __init__(self, kind, free):
        self.kind, self.free, self.waits, self.largest_batch = kind, free, 0, None

    def check(self, name, inputs):
        free = name in ACROSS_DEVICES or (name in INDEXING and place(inputs[0]) == "device")
        stray = [one for one in inputs if place(one) != "device" and one.ndim and one.numel()]
        assert free or not stray, f"{name} got tensors on two devices"
        self.waits += name in WAITING or bool(stray)
        dtypes = {one.dtype for one in inputs}
        if name in NORMS and torch.float16 in dtypes and len(dtypes) > 1:
            raise RuntimeError("expected scalar type Half but found Float")
        if self.kind == "mps" and name is aten.native_batch_norm_backward:
            assert inputs[0].is_contiguous() and inputs[1].is_contiguous(), "channels-last BatchNorm is unsafe on MPS"
        if name is aten.convolution and len(inputs[0]) > (self.largest_batch or len(inputs[0])):
            raise torch.OutOfMemoryError("CUDA out of memory.")


@contextmanager
def _autocast(kind, dtype=None, enabled=True):
    """The CPU's, under the device's name. Emulated bfloat16 is slow, so it does not lower anything."""
    torch.set_autocast_enabled(kind, enabled)
    try:
        with patch("torch.get_autocast_dtype", lambda kind: torch.float32):
            yield
    finally:
        torch.set_autocast_enabled(kind, False)


@contextmanager
def pretend(kind, free=80e9):
    gpu = Gpu(kind, free)
    answers = {"torch.backends.mps.is_available": True, "torch.mps.manual_seed": None}
    if kind == "cuda":
        answers = {"is_available": True, "get_device_capability": (9, 0), "get_arch_list": ["sm_90"]}
        answers |= dict.fromkeys(("manual_seed", "get_rng_state", "set_rng_state", "synchronize"))
        answers = {f"torch.cuda.{name}": answer for name, answer in answers.items()}
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch(name, lambda *given, answer=answer, **named: answer))
        stack.enter_context(patch("torch.cuda.mem_get_info", lambda *given: (gpu.free, gpu.free)))
        stack.enter_context(patch("torch.Tensor.pin_memory", lambda tensor: put(tensor.clone(), "pinned")))
        stack.enter_context(patch("torch.autocast", _autocast))
        stack.enter_context(Methods(gpu))
        stack.enter_context(Kernels(gpu))
        yield gpu
