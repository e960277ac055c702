"""Someone else's PID, as an ONNX file with the memory ports and no Wakeline metadata."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_pid(path, p, i=0.0, d=0.0, states=2, limits=(0, 100), bumpless=True):
    """The parallel form, for each step, on the measurement in state 0 and the set point in state 1.

    Its memory is 1 once it has started, its integral, the last measurement and its last output. With `bumpless` the
    integral follows whatever was really applied. Without, it starts at zero and is only kept within the limits.
    """
    nodes, constants = [], []

    def op(kind, *inputs, name=None, **attributes):
        named = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value, np.float32), f"c{len(constants)}"))
            named.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, named, [name or f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    measured, wanted = (op("MatMul", "state", np.eye(states)[:, [column]]) for column in range(2))
    started, integral, before, asked = (op("MatMul", "memory", np.eye(4)[:, [column]]) for column in range(4))
    error = op("Sub", wanted, measured)
    prompt = op("Sub", op("Mul", error, p), op("Mul", op("Mul", op("Sub", measured, before), started), d))
    if bumpless:
        at_start = op("Mul", op("Sub", 1, started), prompt)
        integral = op("Add", integral, op("Sub", op("Sub", "last_action", asked), at_start))
    integral = op("Clip", op("Add", integral, op("Mul", error, i)), *limits)
    action = op("Clip", op("Add", prompt, integral), *limits, name="action")
    op("Concat", op("Max", started, 1), integral, measured, action, name="next_memory", axis=1)

    def ports(**widths):
        return [helper.make_tensor_value_info(key, TensorProto.FLOAT, ["batch", size]) for key, size in widths.items()]

    taken, given = ports(state=states, last_action=1, memory=4), ports(action=1, next_memory=4)
    graph = helper.make_graph(nodes, "pid", taken, given, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path
