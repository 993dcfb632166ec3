"""Conversion of a trained network to the form that `anatomy.network.NetworkEnsemble` runs."""

from __future__ import annotations

import numpy as np
import torch
from onnx import numpy_helper

from ...volume import Array
from .unet import UNet


def export_network(network: UNet) -> Array:
    """Serialise a network as an ONNX model for one image of any size, in a uint8 array."""
    example = (torch.rand(1, 7, 48, 64), torch.zeros(1, 7, 48, 64), torch.zeros(1, 6, 3))
    axes = dict.fromkeys((1, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        network.to(memory_format=torch.contiguous_format).eval(),
        example,
        input_names=["image", "gland", "points"],
        dynamic_shapes=(axes, axes, None),
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:  # kernels rounded to half precision compress to half the size
            rounded = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    # The metadata holds stack traces, with the paths of the machine that exported the model.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    return np.frombuffer(model.SerializeToString(), np.uint8)
