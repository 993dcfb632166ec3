"""Running trained U-Nets with ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from ..volume import Array
from .constants import MISSING_POINT_INDEX

_MAX_THREAD_COUNT = 4  # the networks are too small to gain from more


class NetworkEnsemble:
    """Exported `bundling.anatomy.unet.UNet` networks, whose log-odds are averaged.

    Parameters
    ----------
    graphs
        The serialised ONNX models, as uint8 arrays.
    use_mirror
        Whether each network also reads the image with left and right swapped.
    """

    def __init__(self, graphs: Sequence[Array], use_mirror: bool) -> None:
        # The official builds report usage to Microsoft unless this is set before they initialise.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = _get_thread_count()
        # Spinning threads would take the CPU from the steps that follow segmentation.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False
        self._sessions = [
            onnxruntime.InferenceSession(g.tobytes(), options, providers=["CPUExecutionProvider"])
            for g in graphs
        ]
        self._use_mirror = use_mirror

    def predict(
        self, image: Array, gland: Array | None = None, points: Array | None = None
    ) -> tuple[Array, Array]:
        """Predict the log-odds of gland, and of PZ within the gland, for each voxel.

        Parameters
        ----------
        image
            (slice, row, column) T2 intensities on any scale; 0 where not imaged. The row and
            column counts must be multiples of 16.
        gland
            A provided gland mask of the same shape.
        points
            (6, 3) voxel coordinates of the gland's extreme points.
        """
        image = np.maximum(image, 0)
        mean = image.sum(dtype=float) / max(np.count_nonzero(image), 1)
        image = image / (mean or 1)
        gland = np.zeros_like(image) if gland is None else gland
        points = np.full((6, 3), MISSING_POINT_INDEX) if points is None else points
        log_odds = self._run_networks(image=image, gland=gland, points=points)
        if self._use_mirror:
            points = points * (1, 1, -1) + (0, 0, image.shape[2] - 1)
            mirror = self._run_networks(
                image=image[..., ::-1], gland=gland[..., ::-1], points=points
            )
            log_odds = (log_odds + mirror[..., ::-1]) / 2
        return log_odds[:, 0], log_odds[:, 1]

    def _run_networks(self, **inputs: Array) -> Array:
        feed = {name: values[None].astype(np.float32) for name, values in inputs.items()}
        return np.mean([session.run(None, feed)[0][0] for session in self._sessions], axis=0)


def _get_thread_count() -> int:
    """Follow OMP_NUM_THREADS, which limits worker processes and which ONNX Runtime ignores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    count = int(limit) if limit.isdecimal() else os.cpu_count()
    return min(count or 1, _MAX_THREAD_COUNT)
