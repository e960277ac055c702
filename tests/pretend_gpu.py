"""A CUDA device that is the CPU in disguise. It raises where CUDA would, and where a CUDA graph could not be captured.

A tensor is on the card if its storage is marked so. Views share a storage, and so a device.
"""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from wakeline.compute.capture import EAGER_CALLS, Captured

CARD, NAME = torch.device("cuda", 0), "a pretend GPU"
READ_BACK = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique"}
capturing = []


def is_on_the_card(tensor):
    return getattr(tensor.untyped_storage(), "is_on_the_card", False)


def placed(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().is_on_the_card = True
    return result


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def require(holds, fault):
    if not holds:
        raise RuntimeError(f"CUDA would refuse this: {fault}.")


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_on_the_card = torch.device(device).type == "cuda"


class Card(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in ("to", "cpu"):
            return self.moved(function, name, args, kwargs)
        inputs = tensors_in([args, kwargs])
        hosts = [tensor for tensor in inputs if tensor.dim() and not is_on_the_card(tensor)]
        is_here = any(map(is_on_the_card, inputs))
        if kwargs.get("device") is not None:
            is_here, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            require(
                not (is_here and capturing and name in ("tensor", "as_tensor")), "a copy from the host in a capture"
            )
        elif is_here:
            self.check(name, args, hosts)
        if (generator := kwargs.get("generator")) is not None:
            require(getattr(generator, "is_on_the_card", False) == is_here, "a generator of another device")
        result = function(*args, **kwargs)
        return placed(result) if is_here and name != "copy_" else result

    def attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if not is_on_the_card(tensor):
            return value
        return {"device": CARD, "is_cuda": True, "is_cpu": False}.get(name, placed(value))

    def moved(self, function, name, args, kwargs):
        tensor, given = args[0], [*args[1:], *kwargs.values()]
        others = [CARD if is_on_the_card(own) else "cpu" for own in tensors_in(given)]
        devices = (
            ["cpu"] if name == "cpu" else [*others, *(own for own in given if isinstance(own, str | torch.device))]
        )
        to_the_card = torch.device(devices[0]).type == "cuda" if devices else is_on_the_card(tensor)
        crosses = to_the_card != is_on_the_card(tensor)
        require(not (crosses and capturing), "a copy between the host and the card in a capture")
        kinds = [
            own.dtype if isinstance(own, torch.Tensor) else own
            for own in given
            if isinstance(own, torch.Tensor | torch.dtype)
        ]
        result = tensor.to(kinds[0] if kinds else tensor.dtype, copy=crosses or kwargs.get("copy", False))
        return placed(result) if to_the_card else result

    def check(self, name, args, hosts):
        require(name not in ("numpy", "__array__"), "numpy() of a tensor on the card")
        require(not (capturing and name in READ_BACK), f"{name} waits for the card in a capture")
        if name in ("__getitem__", "__setitem__"):  # An index may come from the host.
            indexes = args[1] if isinstance(args[1], tuple) else (args[1],)
            require(
                is_on_the_card(args[0]) or not any(map(is_on_the_card, tensors_in(indexes))), "an index on the card"
            )
            waits = any(isinstance(own, list | np.ndarray) or getattr(own, "dtype", 0) == torch.bool for own in indexes)
            require(not (capturing and (hosts or waits)), "an index from the host, or a mask, in a capture")
        elif name == "copy_":
            require(not (capturing and hosts), "a copy from the host in a capture")
        elif name not in ("_has_compatible_shallow_copy_type", "__set__"):  # How a module is moved.
            arrays = [own for own in args if isinstance(own, np.ndarray) and not name.startswith("new_")]
            require(not (hosts or arrays), f"{name} has tensors on the host and on the card")


def as_if_captured(self):
    self._calls += 1
    if self._calls != EAGER_CALLS + 1:
        return self._step()
    capturing.append(self)
    try:
        return self._step()
    finally:
        capturing.pop()


def install():
    """It holds for the main thread from now on."""
    if torch.Generator is Generator:  # Python may read a .pth file twice.
        return
    on_the_cpu = Captured.__call__
    Captured.__call__ = lambda self: as_if_captured(self) if self._device.type == "cuda" else on_the_cpu(self)
    torch.Generator = Generator
    torch.cuda.is_available, torch.cuda.device_count, torch.cuda.Stream = lambda: True, lambda: 1, lambda device: None
    torch.cuda.get_device_name, torch.cuda.get_device_capability = lambda device: NAME, lambda device: (8, 6)
    Card().__enter__()
