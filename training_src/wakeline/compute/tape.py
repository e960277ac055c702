"""Is the CPU's counterpart of a CUDA graph: note a step's kernels once, then run them without Python's layers above.

A small update spends most of its time in autograd, views and allocation. A replay has none of those, and runs
the same kernels on the same numbers, so its results are eager's bit for bit.
"""

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
_ARITHMETIC = {"add", "sub", "mul", "div"}
# These take their operator's arguments as they are, and the call through them takes half as long.
_FUNCTIONS = _ARITHMETIC | {"abs", "addcmul", "amax", "amin", "baddbmm", "bmm", "cat", "clamp", "exp", "index_select"}
_FUNCTIONS |= {"mean", "neg", "pow", "sigmoid", "stack", "sum", "tanh", "where"}
_METHODS = {"add_", "addcmul_", "copy_", "div_", "lerp_", "mul_", "relu_"}


class Tape(TorchDispatchMode):
    """Records what runs inside `with`. Each tensor made there gets a lasting stand-in, which replays write to."""

    def __init__(self) -> None:
        super().__init__()
        self.obstacle: str | None = None  # Why a replay would not do the same.
        self._kernels: list[Callable[[], object]] = []
        self._stand_ins: dict[int, torch.UntypedStorage] = {}
        # The memory of a dead tensor goes to the next of its size, while it is still in the cache.
        self._spare: defaultdict[int, list[torch.UntypedStorage]] = defaultdict(list)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it takes seconds.

    def replay(self) -> None:
        with torch.inference_mode():
            for kernel in self._kernels:
                kernel()

    def stand_in(self, tensor: Tensor) -> Tensor:
        storage = self._stand_ins.get(tensor.untyped_storage()._cdata, tensor.untyped_storage())
        return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Before the call, which may change a tensor's shape in place.
        inputs, options = tree_map_only(Tensor, self.stand_in, (args, kwargs))
        result = func(*args, **kwargs)
        if READS_VALUES.intersection(func.tags) and not _indexes_by_position(func, args):
            self.obstacle = f"{func} reads a tensor's values"
        elif func._opname == "mkldnn_rnn_layer":
            self.obstacle = "an LSTM's kernel keeps nothing for its gradient in a replay"
        elif func._schema.is_mutable:
            if torch.Tag.inplace_view not in func.tags:
                call = getattr(Tensor, func._opname) if func._opname in _METHODS else func._op
                self._kernels.append(functools.partial(call, *inputs, **options))
        elif (made := self._made(result, (args, kwargs))) and "empty" not in func._opname:
            self._kernels.append(_writing_to(made, func, inputs, options))
        return result

    def _made(self, result: Any, arguments: Any) -> list[Tensor | None]:
        """Returns stand-ins for a kernel's outputs; none for a view, which needs no replaying."""
        given = {leaf.untyped_storage()._cdata for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)}
        outputs = tree_leaves(result)
        storages = [output.untyped_storage() for output in outputs if isinstance(output, Tensor)]
        if all(storage._cdata in given for storage in storages):
            return []
        for storage in storages:
            spare = self._spare[storage.nbytes()]
            self._stand_ins[storage._cdata] = spare.pop() if spare else torch.UntypedStorage(storage.nbytes())
            weakref.finalize(storage, _release, self._stand_ins, spare, storage._cdata)
        return [None if output is None else self.stand_in(output) for output in outputs]


def _release(stand_ins: dict[int, torch.UntypedStorage], spare: list[torch.UntypedStorage], key: int) -> None:
    spare.append(stand_ins.pop(key))


def _indexes_by_position(func: OpOverload, args: Any) -> bool:
    """Only a mask makes the size of `x[index]` depend on values."""
    return func is torch.ops.aten.index.Tensor and all(i is None or i.dtype != torch.bool for i in args[1])


def _writing_to(outputs: list[Any], func: OpOverload, inputs: Any, options: dict[str, Any]) -> Callable[[], object]:
    if func._opname in _ARITHMETIC and outputs[0].dtype in (torch.float32, torch.float64):
        # A Python number would be wrapped and converted at every call.
        inputs = [x if isinstance(x, Tensor) else torch.tensor(x, dtype=outputs[0].dtype) for x in inputs]
    if func in (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default):
        return functools.partial(outputs[0].copy_, inputs[0])
    if (
        func._opname in _FUNCTIONS
        and func is not torch.ops.aten.sum.default
        and func is not torch.ops.aten.mean.default
    ):
        return functools.partial(getattr(torch, func._opname), *inputs, **options, out=outputs[0])
    variant = _out_variant(func)
    if variant and all(output is not None for output in outputs):
        names = [argument.name for argument in variant._schema.arguments]
        kept = {name: value for name, value in options.items() if name in names}
        return functools.partial(
            variant._op, *inputs, **kept, **dict(zip(names[-len(outputs) :], outputs, strict=True))
        )

    def call_and_copy() -> None:
        fresh = func._op(*inputs, **options)
        for output, value in zip(outputs, fresh if isinstance(fresh, tuple | list) else [fresh], strict=True):
            if output is not None:
                output.copy_(value)

    return call_and_copy


@functools.cache
def _out_variant(func: OpOverload) -> OpOverload | None:
    """Returns the overload that takes the same arguments, and tensors to write to."""

    def signature(overload: OpOverload) -> list[tuple[str, str]]:
        arguments = overload._schema.arguments
        return [(a.name, str(a.type)) for a in arguments if not a.is_out and a.name not in _FACTORY_OPTIONS]

    for name in func.overloadpacket.overloads():
        other = getattr(func.overloadpacket, name)
        written = [str(argument.type) for argument in other._schema.arguments if argument.is_out]
        if set(written) == {"Tensor"} and signature(other) == signature(func):
            return other
    return None
