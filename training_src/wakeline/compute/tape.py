"""Is the CPU's counterpart of a CUDA graph: note a step's operators once, and then run them as machine code.

A small step spends most of its time in Python, autograd, views and allocation. A replay has none of those.
"""

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from wakeline.compute.layout import by_columns, suits_columns
from wakeline.compute.native.arrays import Array, Memory
from wakeline.compute.native.machine import Call
from wakeline.compute.native.operators import Lowering
from wakeline.compute.native.products import Product
from wakeline.compute.native.program import Freed, Repeated, Step, compiled
from wakeline.compute.native.stack import Stacking

READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}

recording: ContextVar["Tape | None"] = ContextVar("tape", default=None)


class Tape(TorchDispatchMode):
    """Records what runs inside `with`. Each tensor made there gets a lasting stand-in, which replays write to."""

    def __init__(self, lanes: int = 0) -> None:
        """A new tensor with a row for each of so many `lanes` is laid out by columns."""
        super().__init__()
        self.lanes = lanes
        self.obstacle: str | None = None  # Why a replay would not do the same.
        self._steps: list[Step] = []
        self._kernels: list[Callable[[], object]] = []
        self._stand_ins: dict[int, torch.UntypedStorage] = {}
        # The memory of a dead tensor goes to the next of its size, while it is still in the cache.
        self._spare: defaultdict[int, list[torch.UntypedStorage]] = defaultdict(list)
        self._used: dict[int, torch.UntypedStorage] = {}  # The machine code has only their addresses.
        self._overwritten: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        self._drawn: dict[torch.Generator, Tensor] = {}
        self._heights: list[Tensor] = []
        self._memory = Memory()
        self._lowered = Lowering(self._memory)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Importing it takes seconds.

    def __enter__(self) -> Self:
        self._token = recording.set(self)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        recording.reset(self._token)
        super().__exit__(*error)

    def rewind(self) -> None:
        """Undoes the step that was recorded. So every step of a run rounds alike, resumed or not."""
        for storage, before in self._overwritten.values():
            storage.copy_(before)
        for generator, state in self._drawn.items():
            generator.set_state(state)
        self._overwritten.clear()

    def compile(self) -> None:
        self._kernels = compiled(list(self._steps), self._memory)
        self._steps.clear()

    def replay(self) -> None:
        with torch.inference_mode():
            for height in self._heights:  # A loop whose gradient was not asked for has left its stack full.
                height.zero_()
            for kernel in self._kernels:
                kernel()

    def stand_in(self, tensor: Tensor) -> Tensor:
        storage = self._storage_for(tensor)
        return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (form := _form_of(func)):
            return func(*args, **kwargs)
        given = [*args, *(kwargs.get(name, default) for name, default in form.defaults[len(args) :])]
        arrays, changed = list(map(self._as_arrays, given)), [given[place] for place in form.changed]
        for tensor in (own for one in changed for own in (one if isinstance(one, list) else [one]) if own is not None):
            self._keep(tensor)
        if form.draws:
            generator = kwargs.get("generator") or torch.default_generator
            self._drawn.setdefault(generator, generator.get_state())
        result = func(*args, **kwargs)
        if is_turned := suits_columns(func, result, self.lanes):
            result = by_columns(result)
        if form.reads_values and not _indexes_by_position(func, args):
            self.obstacle = f"{func} reads a tensor's values"
        elif func._opname == "mkldnn_rnn_layer":
            self.obstacle = "an LSTM's kernel keeps nothing for its gradient in a replay"
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        if (not self._stand_in_for(outputs) and not changed) or "empty" in func._opname:
            return result
        work: Sequence[Step] | None = self._lowered(
            func, self._as_arrays(outputs), arrays[: len(arrays) - ("out" in kwargs)]
        )
        if work is None:
            inputs, options, made = tree_map_only(Tensor, self.stand_in, (args, kwargs, outputs))
            in_place = func._schema.is_mutable
            work = [
                functools.partial(func._op, *inputs, **options)
                if in_place
                else _writing_to(made, func, inputs, options, None if is_turned else _out_variant(func))
            ]
        self._steps += [own._replace(density=_density(args[-2])) if isinstance(own, Product) else own for own in work]
        return result

    def note_call(self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        with _disable_current_modes():
            outputs = [own.clone() for own in function(*inputs)]
            self._stand_in_for(outputs)
            given, made = ([self.stand_in(own) for own in part] for part in (inputs, outputs))
        self._steps.append(lambda: [old.copy_(new) for old, new in zip(made, function(*given), strict=True)])
        return outputs

    @contextmanager
    def repeating(self, count: int) -> Iterator[None]:
        """What runs inside runs only once now, and so many times in a replay."""
        start = len(self._steps)
        yield
        self._steps[start:] = [Repeated(count, self._steps[start:])]

    def stack(self, tensors: Sequence[Tensor], count: int) -> Callable[[], None]:
        """In a replay, those that the step has made go onto a stack with room for `count` pushes. Returns its pop."""
        keys = dict.fromkeys(own.untyped_storage()._cdata for own in tensors)
        blocks = [(own.data_ptr(), own.nbytes()) for key in keys if (own := self._stand_ins.get(key))]
        with _disable_current_modes():
            height, stack = (
                torch.zeros((), dtype=torch.long),
                torch.empty(count * sum(n for _, n in blocks), dtype=torch.uint8),
            )
        ends = [self._storage_for(own).data_ptr() for own in (height, stack)]
        self._heights.append(height)
        self._steps += [Call(Stacking(pushes=True), [*ends, *block]) for block in blocks]

        def pop(alive: Sequence[Tensor] = tensors) -> None:  # Until then, their memory may go to no other.
            self._steps += [Call(Stacking(pushes=False), [*ends, *block]) for block in reversed(blocks)]

        return pop

    def _storage_for(self, tensor: Tensor) -> torch.UntypedStorage:
        storage = tensor.untyped_storage()
        if (found := self._stand_ins.get(storage._cdata)) is None:
            found = self._used[storage._cdata] = storage
        return found

    def _as_arrays(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            base, size = self._storage_for(value).data_ptr(), value.element_size()
            strides = tuple([stride * size for stride in value.stride()])
            return Array(base + int(value.storage_offset()) * size, value.dtype, tuple(value.shape), strides, base)
        return list(map(self._as_arrays, value)) if isinstance(value, list) else value

    def _keep(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage._cdata not in self._stand_ins and storage._cdata not in self._overwritten:
            self._overwritten[storage._cdata] = storage, storage.clone()

    def _stand_in_for(self, outputs: Sequence[Any]) -> bool:
        """Says whether any of them is new. A view is not, and needs no replaying."""
        is_new = False
        for storage in (own.untyped_storage() for own in outputs if isinstance(own, Tensor)):
            if (key := storage._cdata) not in self._stand_ins and key not in self._used:
                spare, is_new = self._spare[storage.nbytes()], True
                self._stand_ins[key] = own = spare.pop() if spare else torch.UntypedStorage(storage.nbytes())
                weakref.finalize(storage, _release, self._stand_ins, spare, self._steps, key).atexit = False
                self._used[own._cdata] = own
        return is_new


def outside_the_tape(function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> Sequence[Tensor]:
    """Calls a function that a tape cannot follow, such as another library's. Each replay then calls it too."""
    tape = recording.get()
    return tape.note_call(function, inputs) if tape else function(*inputs)


def keep_rows() -> None:
    """Keeps torch's usual layout for the rest of this step and its gradient, since a user's code may count on it."""
    if tape := recording.get():
        tape.lanes = 0


class _Form(NamedTuple):
    defaults: list[tuple[str, Any]]  # For each argument.
    changed: list[int]  # The places of those that it writes.
    draws: bool
    reads_values: bool


@functools.cache
def _form_of(func: OpOverload) -> _Form | None:
    """Returns None for an operator that only makes a view."""
    if func.is_view or func is torch.ops.aten._unsafe_view.default or torch.Tag.inplace_view in func.tags:
        return None
    arguments, is_norm = func._schema.arguments, "batch_norm" in func._opname  # Its schema does not own up.
    changed = [
        place
        for place, own in enumerate(arguments)
        if (own.alias_info and own.alias_info.is_write) or (is_norm and own.name.startswith("running_"))
    ]
    tags = set(func.tags)
    defaults = [(own.name, own.default_value) for own in arguments]
    return _Form(defaults, changed, torch.Tag.nondeterministic_seeded in tags, bool(READS_VALUES & tags))


def _density(matrices: Tensor) -> float:
    """Small products take no notice of zeros, so theirs are not counted."""
    return int(matrices.count_nonzero()) / matrices.numel() if min(matrices.shape[-2:]) >= 32 else 1.0


def _release(
    stand_ins: dict[int, torch.UntypedStorage], spare: list[torch.UntypedStorage], steps: list[Step], key: int
) -> None:
    spare.append(stand_ins.pop(key))
    steps.append(Freed(spare[-1].data_ptr()))


def _indexes_by_position(func: OpOverload, args: Any) -> bool:
    """Only a mask makes the size of `x[index]` depend on values."""
    return func is torch.ops.aten.index.Tensor and all(i is None or i.dtype != torch.bool for i in args[1])


def _writing_to(
    outputs: list[Any], func: OpOverload, inputs: Any, options: dict[str, Any], variant: OpOverload | None
) -> Callable[[], object]:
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
