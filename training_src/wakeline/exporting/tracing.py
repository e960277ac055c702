"""Is the one way that a policy becomes ONNX: its own step in torch is traced."""

import builtins
import io
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor

from wakeline_core.errors import Refusal
from wakeline_core.user_code import OWN_PREFIX

OPSET = 17  # Old enough for every onnxruntime since 1.13.

_READERS = (Tensor.__bool__, Tensor.__float__, Tensor.__int__, Tensor.item, Tensor.tolist)

Named = Mapping[str, Tensor]


class _Step(torch.nn.Module):
    def __init__(self, step: Callable[[Named], Named], names: list[str]) -> None:
        super().__init__()
        self.step, self.names = step, names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.step(dict(zip(self.names, tensors, strict=True))).values())


class NoBranches(torch.overrides.TorchFunctionMode):
    """Refuses a user's code that reads a tensor's value. A trace would keep only the branch that it took."""

    def __init__(self, what: str) -> None:
        super().__init__()
        self.what = what

    def __torch_function__(self, func: Callable, types: object, args: tuple = (), kwargs: dict | None = None) -> Any:
        caller = sys._getframe(1)
        if func in _READERS and caller.f_globals.get("__name__", "").startswith(OWN_PREFIX):
            raise Refusal(
                f"{self.what} reads a tensor's value ({caller.f_code.co_filename}, line {caller.f_lineno}), which "
                "cannot be written as ONNX. Choose by torch.where, not by an `if` on a tensor."
            )
        return func(*args, **kwargs or {})


@torch.no_grad()
def traced(step: Callable[[Named], Named], inputs: Mapping[str, int], stored: Named) -> onnx.ModelProto:
    """Traces `step`, which takes the `inputs` and the `stored` tensors by name, and gives the outputs by name.

    Inputs and outputs are [batch, width], and `inputs` has their widths. Each stored tensor that the step uses becomes
    an initializer of that name.
    """
    given = {name: torch.zeros(3, width) for name, width in inputs.items()} | dict(stored)
    widths, file = {**inputs, **{name: output.shape[1] for name, output in step(given).items()}}, io.BytesIO()
    with warnings.catch_warnings(action="ignore"), _traceable():
        # The exporter that is built on torch.export takes seconds to import, and seconds more for each file.
        torch.onnx.export(
            _Step(step, list(given)),
            tuple(given.values()),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(given),
            output_names=[name for name in widths if name not in inputs],
            dynamic_axes={name: {0: "batch"} for name in widths},
        )
    model = onnx.load_model_from_string(file.getvalue())
    graph, used = model.graph, {port.name for port in model.graph.input}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(x.numpy(), name) for name, x in stored.items() if name in used
    )
    del graph.input[:], graph.output[:], graph.value_info[:]
    for name, width in widths.items():
        port = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
        (graph.input if name in inputs else graph.output).append(port)
    return model


@contextmanager
def _traceable() -> Iterator[None]:
    """Turns off torch's fused attention, which has no ONNX form; and in a user's file makes `len(x)` a traced size."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else builtins.len(value)

    with ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for module in [module for name, module in sys.modules.items() if name.startswith(OWN_PREFIX)]:
            stack.enter_context(mock.patch.dict(vars(module), len=length))
        yield
