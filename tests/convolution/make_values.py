"""Write onnx_runtime.safetensors: ONNX Runtime's Conv and QLinearConv on seeded inputs.

Run it with NumPy, onnx, onnxruntime and safetensors installed.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper
from safetensors.numpy import save_file

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    """Shapes are NCHW and OIHW. Zero points are those of the signal, the filters and the output."""

    signal: tuple[int, int, int, int]
    filters: tuple[int, int, int, int]
    strides: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    dilations: tuple[int, int] = (1, 1)
    groups: int = 1
    zero_points: tuple[int, int, int] = (0, 0, 0)
    per_filter: bool = False


CASES = {
    "plain": Case((1, 16, 9, 8), (16, 16, 3, 3), pads=(1, 1, 1, 1), zero_points=(-128, 0, 5), per_filter=True),
    "strided": Case((2, 3, 11, 9), (5, 3, 3, 2), (2, 3), (0, 2, 1, 0), zero_points=(17, -6, -20)),
    "grouped": Case((1, 10, 8, 9), (6, 5, 2, 3), (1, 1), (2, 1, 0, 3), (3, 2), 2, (-3, 9, 0), per_filter=True),
    "depthwise": Case((2, 7, 6, 5), (7, 1, 3, 3), pads=(1, 1, 1, 1), groups=7, zero_points=(40, 0, 100)),
}


def run(operator: str, case: Case, inputs: Arrays) -> NDArray[Any]:
    """Run one operator, whose output has the type of its first input."""
    attributes: dict[str, Any] = {"strides": case.strides, "pads": case.pads, "dilations": case.dilations}
    node = helper.make_node(operator, list(inputs), ["y"], group=case.groups, **attributes)
    types = [helper.np_dtype_to_tensor_dtype(value.dtype) for value in inputs.values()]
    declared = [helper.make_tensor_value_info(name, kind, inputs[name].shape) for name, kind in zip(inputs, types)]
    graph = helper.make_graph([node], operator, declared, [helper.make_tensor_value_info("y", types[0], None)])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, inputs)[0])


def unsigned(values: Any) -> NDArray[np.uint8]:
    """Shift bytes by 128, which changes no difference from a zero point.

    ONNX Runtime's unsigned kernels are exact, while its signed ones may saturate on processors without VNNI.
    """
    return np.asarray(np.asarray(values, np.int32) + 128, np.uint8)


def values_for(case: Case, random: np.random.Generator) -> Arrays:
    """The inputs of a case and both outputs. The float convolution takes the same integers, over 128."""
    count, terms = case.filters[0], np.prod(case.filters[1:])
    signal = random.integers(-128, 128, case.signal, np.int8)
    filters = random.integers(-128, 128, case.filters, np.int8)
    bias = random.integers(-5000, 5000, count, np.int32)
    filter_scales = random.uniform(0.002, 0.006, count if case.per_filter else 1).astype(np.float32)
    scales = np.array([0.02, 0.007 * np.sqrt(terms)], np.float32)
    signal_zero, filter_zero, output_zero = (unsigned(zero) for zero in case.zero_points)
    quantized = {
        "x": unsigned(signal),
        "x_scale": np.asarray(scales[0]),
        "x_zero": signal_zero,
        "w": unsigned(filters),
        "w_scale": filter_scales,
        "w_zero": np.full(filter_scales.shape, filter_zero),
        "y_scale": np.asarray(scales[1]),
        "y_zero": output_zero,
        "b": bias,
    }
    floats = {name: value.astype(np.float32) / 128 for name, value in (("x", signal), ("w", filters), ("b", bias))}
    return {
        "geometry": np.array([*case.strides, *case.pads, *case.dilations, case.groups], np.int32),
        "signal": signal,
        "filters": filters,
        "bias": bias,
        "scales": scales,
        "filter_scales": filter_scales,
        "zero_points": np.array(case.zero_points, np.int8),
        "quantized_output": (run("QLinearConv", case, quantized).astype(np.int32) - 128).astype(np.int8),
        "float_output": run("Conv", case, floats),
    }


def main() -> None:
    """Write the file beside this script."""
    random = np.random.default_rng(0)
    tensors = {
        f"{name}.{key}": value for name, case in CASES.items() for key, value in values_for(case, random).items()
    }
    path = Path(__file__).with_name("onnx_runtime.safetensors")
    save_file(tensors, path, metadata={"onnxruntime": onnxruntime.__version__})


if __name__ == "__main__":
    main()
