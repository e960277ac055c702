"""Goes from a policy file's graph to a program, for a batch of one.

Each value of the graph is known in advance, or else is an array of the addresses that will hold it. A node that only
rearranges is run on those addresses, and so costs the program nothing.
"""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from wakeline.exporting.source.program import CONSTANTS, ELEMENTWISE, WORK, Program, Span, Statement
from wakeline_core.errors import Refusal

_PORTS = {"action": "action", "next_memory": "memory", "in_range": "in_range"}
_REARRANGING = {"Identity", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Slice", "Split"}
_REARRANGING |= {"Gather", "Concat"}
_ARRAY_SIZE = 2**32  # An address is an array's place times this, plus the index in that array.


def program_of(content: bytes) -> Program:
    model = onnx.load_model_from_string(content)
    lowering, wanted = _Lowering(model), [port.name for port in model.graph.output if port.name in _PORTS]
    for node in _needed(model.graph, wanted):
        lowering.add(node)
    # Copies, since a caller may pass one array as an input and as an output.
    lowering.program.outputs = {_PORTS[name]: lowering.copied(lowering.addresses(name)) for name in wanted}
    if "in_range" not in wanted:  # A stored policy may check nothing itself.
        lowering.program.outputs["in_range"] = _all_are_numbers(lowering.program)
    return lowering.program


def _all_are_numbers(program: Program) -> Span:
    width = program.widths["state"]
    sizes, limit = program.emit("Abs", width, Span("state", 0, width)), program.constant(np.array(np.inf))
    count = program.emit("MatMul", 1, program.emit("Less", width, sizes, limit), program.constant(np.ones(width)))
    return program.emit("Greater", 1, count, program.constant(np.array(width - 0.5)))


class _Lowering:
    def __init__(self, model: onnx.ModelProto) -> None:
        widths = {port.name: port.type.tensor_type.shape.dim[1].dim_value for port in model.graph.input}
        self.program, self._arrays = Program(widths), [WORK, CONSTANTS, *widths]
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._known = {item.name: onnx.numpy_helper.to_array(item) for item in model.graph.initializer}
        self._held = {name: self._cells(Span(name, 0, width))[None] for name, width in widths.items()}
        self._scores: dict[int, Span] = {}  # By the address that stands for the place of their highest.
        self._whole: set[str] = set()  # The values that are truths or places, which no cast changes.

    def addresses(self, name: str) -> np.ndarray:
        if name not in self._held:
            self._held[name] = self._cells(self.program.constant(self._known[name])).reshape(self._known[name].shape)
        return self._held[name]

    def copied(self, cells: np.ndarray) -> Span:
        """Gathers these addresses into a new stretch of the work array."""
        flat, result = cells.ravel(), self.program.reserve(cells.size)
        starts = np.flatnonzero(np.diff(flat, prepend=-2) != 1).tolist()
        for start, end in zip(starts, [*starts[1:], len(flat)], strict=True):
            self.program.statements.append(Statement("Copy", result.part(start, end), [self._span(flat[start:end])]))
        return result

    def add(self, node: onnx.NodeProto) -> None:
        kind, names, output = node.op_type, [name for name in node.input if name], node.output[0]
        options = {own.name: onnx.helper.get_attribute_value(own) for own in node.attribute}
        if kind in ("Greater", "Less", "ArgMax") or (
            names and self._whole >= set(names[:1]) and kind not in ELEMENTWISE
        ):
            self._whole.add(output)
        moved = names if kind == "Concat" else names[:1]
        if kind == "Shape" or self._known.keys() >= set(names):
            self._known |= self._evaluated(node, {name: self._known.get(name, self._held.get(name)) for name in names})
        elif kind in _REARRANGING and self._known.keys() >= set(names[len(moved) :]):
            given = {name: self.addresses(name) if name in moved else self._known[name] for name in names}
            self._held |= self._evaluated(node, given)
        elif kind == "Cast" and (options["to"] == onnx.TensorProto.FLOAT or output in self._whole):
            self._held[output] = self._held[names[0]]
        elif kind == "Clip":
            self._held[output] = self._held[names[0]]
            for bound, name in zip(("Max", "Min"), node.input[1:], strict=False):
                if name:
                    self._held[output] = self._elementwise(bound, self._held[output], self.addresses(name))
        else:
            self._held[output] = self._computed(kind, options, *map(self.addresses, names))

    def _computed(self, kind: str, options: dict, first: np.ndarray, *rest: np.ndarray) -> np.ndarray:
        if kind in ELEMENTWISE:
            return self._elementwise(kind, first, *rest)
        if kind in ("MatMul", "Gemm") and rest[0].size == np.prod(rest[0].shape[-2:]):
            matrix = rest[0].T if options.get("transB") else rest[0]
            stored, shape = self._span(matrix), (1,) * (matrix.ndim - first.ndim) + first.shape[:-1]
            vectors = first.reshape(-1, first.shape[-1])
            rows = [self._cells(self.program.emit("MatMul", matrix.shape[-1], self._span(x), stored)) for x in vectors]
            product = np.reshape(rows, (*shape, -1))
            return self._elementwise("Add", product, rest[1]) if rest[1:] else product
        if kind == "ArgMax" and first.size == first.shape[-1]:  # The Gather that follows does its work.
            place = self._cells(self.program.reserve(1))
            self._scores[place.item()] = self._span(first)
            return place.reshape(first.shape[:-1] + (1,) * options.get("keepdims", 1))
        if kind == "Gather" and (scores := self._scores.get(rest[0].flat[0])):
            chosen = self.program.emit("Choose", first.shape[-1], scores, self._span(first))
            return self._cells(chosen).reshape(*rest[0].shape, -1)
        raise Refusal(
            f"The policy uses {kind}, which is not written as source code. Run it on an ONNX runtime instead."
        )

    def _elementwise(self, kind: str, *inputs: np.ndarray) -> np.ndarray:
        shape = np.broadcast_shapes(*(own.shape for own in inputs))
        spans = [self._span(own if own.size == 1 else np.broadcast_to(own, shape)) for own in inputs]
        return self._cells(self.program.emit(kind, int(np.prod(shape)), *spans)).reshape(shape)

    def _evaluated(self, node: onnx.NodeProto, inputs: dict) -> dict[str, np.ndarray]:
        outputs = ReferenceEvaluator(node, opsets=self._opsets).run(None, inputs)
        return dict(zip(node.output, map(np.asarray, outputs), strict=True))

    def _cells(self, span: Span) -> np.ndarray:
        return self._arrays.index(span.array) * _ARRAY_SIZE + span.start + np.arange(span.width)

    def _span(self, cells: np.ndarray) -> Span:
        flat = cells.ravel()
        if (np.diff(flat) == 1).all():
            return Span(self._arrays[flat[0] // _ARRAY_SIZE], int(flat[0] % _ARRAY_SIZE), len(flat))
        if (flat // _ARRAY_SIZE == self._arrays.index(CONSTANTS)).all():  # Such as a transposed matrix.
            return self.program.constant(np.take(self.program.constants, flat % _ARRAY_SIZE))
        return self.copied(flat)


def _needed(graph: onnx.GraphProto, outputs: list[str]) -> list[onnx.NodeProto]:
    """Leaves out the nodes that only other outputs need, such as the critics."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    return nodes[::-1]
