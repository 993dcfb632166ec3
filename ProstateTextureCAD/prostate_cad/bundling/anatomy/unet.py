"""The U-Net architecture of the locator and the segmenter."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

# Output channels: the gland's log-odds, then the PZ's log-odds within the gland. The second pair
# learns model-labelled masks, whose glands are too large, so that the first does not.
_OUTPUT_COUNT = 4
_POINT_SIGMA_VOXELS = (0.8, 2.0, 2.0)


class UNet(nn.Module):
    """A residual U-Net of in-plane and through-plane 2-D convolutions, for any slice count.

    ONNX Runtime runs 2-D convolutions much faster than 3-D ones. Intensity normalisation and the
    encoding of the extreme points are part of the graph, so training and inference share them.

    Parameters
    ----------
    widths
        Channel count at each level. The first level has half the input's in-plane resolution.
    block_size
        Side, in pixels, of the blocks from which local mean intensities are computed.
    """

    def __init__(self, widths: tuple[int, ...], block_size: int) -> None:
        super().__init__()
        self.block_size = block_size
        kernels = [3 if level < 2 else 5 for level in range(len(widths))]
        self.stem = nn.Sequential(_build_convolution(8, widths[0], (4, 4), stride=2), nn.ReLU())
        self.encoders = nn.ModuleList(map(_ResidualBlock, widths[:-1], kernels))
        self.downsamplers = nn.ModuleList(
            _build_convolution(fine, coarse, (3, 3), stride=2) for fine, coarse in pairwise(widths)
        )
        self.bottleneck = nn.ModuleList(_ResidualBlock(widths[-1], 5, dilation=2) for _ in range(2))
        self.upsamplers = nn.ModuleList(
            _build_convolution(coarse, fine, (1, 1)) for fine, coarse in pairwise(widths)
        )
        self.decoders = nn.ModuleList(map(_ResidualBlock, widths[:-1], kernels))
        self.head = nn.Conv2d(widths[0], 4 * _OUTPUT_COUNT, 3, padding=1)
        nn.init.constant_(self.get_parameter("head.bias"), -1.5)

    def forward(self, image: Tensor, gland: Tensor, points: Tensor) -> Tensor:
        """Compute log-odds of shape (batch, slice, 4, row, column).

        Parameters
        ----------
        image
            (batch, slice, row, column) T2 intensities with a mean near 1; 0 where not imaged.
        gland
            A provided gland mask of the same shape, or zeros.
        points
            (batch, 6, 3) voxel coordinates of the extreme points, or `MISSING_POINT_INDEX`.
        """
        batch_size = image.shape[0]
        with torch.autocast(image.device.type, enabled=False):
            features = self._encode_inputs(image, gland, points)
        features, skips = self.stem(features), []
        for encoder, downsampler in zip(self.encoders, self.downsamplers, strict=True):
            skips.append(encoder(features, batch_size))
            features = downsampler(skips[-1]).relu()
        for block in self.bottleneck:
            features = block(features, batch_size)
        for level in reversed(range(len(skips))):
            features = functional.interpolate(self.upsamplers[level](features), scale_factor=2.0)
            features = self.decoders[level](features + skips[level], batch_size)
        return functional.pixel_shuffle(self.head(features), 2).unflatten(0, (batch_size, -1))

    def _encode_inputs(self, image: Tensor, gland: Tensor, points: Tensor) -> Tensor:
        """Stack the input channels, with the slices along the batch axis."""
        point_map = _render_points(points, image)
        image, gland, point_map = (x.flatten(0, 1)[:, None] for x in (image, gland, point_map))
        imaged = (image > 0).float()
        blocks = functional.avg_pool2d(torch.cat([image, imaged], 1), self.block_size)
        channels = [imaged, gland, point_map]
        for size in (5, 11):
            sums = functional.avg_pool2d(blocks, size, 1, size // 2)
            local_mean = functional.interpolate(
                sums[:, :1] / (sums[:, 1:] + 1e-3), scale_factor=self.block_size, mode="bilinear"
            )
            channels.append(2 * imaged * torch.log(image / (local_mean + 0.03) + 0.15))
        # Convolution kernels process channels in groups of 8.
        channels += [torch.zeros_like(image)] * (8 - len(channels))
        return torch.cat(channels, 1)


class _ResidualBlock(nn.Module):
    """In-plane, through-plane and in-plane convolutions, with an identity shortcut."""

    def __init__(self, width: int, slice_kernel: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = _build_convolution(width, width, (3, 3))
        self.through_plane = _build_convolution(width, width, (slice_kernel, 1), dilation=dilation)
        self.last = _build_convolution(width, width, (3, 3))
        nn.init.constant_(self.get_parameter("last.1.weight"), 0.3)

    def forward(self, features: Tensor, batch_size: int) -> Tensor:
        hidden = self.first(features).relu()
        hidden = hidden.flatten(2).unflatten(0, (batch_size, -1)).transpose(1, 2)
        hidden = self.through_plane(hidden).relu().transpose(1, 2).reshape(features.shape)
        return (features + self.last(hidden)).relu()


def _build_convolution(
    input_width: int, output_width: int, kernel: tuple[int, int], stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    padding = (dilation * ((kernel[0] - 1) // 2), dilation * ((kernel[1] - 1) // 2))
    return nn.Sequential(
        nn.Conv2d(input_width, output_width, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(output_width, momentum=0.02),
    )


def _render_points(points: Tensor, image: Tensor) -> Tensor:
    """Render a Gaussian at each point, plus the points' bounding box, in the shape of `image`."""
    gaussians, intervals = [], []
    for axis, sigma in enumerate(_POINT_SIGMA_VOXELS):
        offsets = torch.arange(image.shape[axis + 1], device=image.device) - points[..., axis, None]
        gaussians.append(torch.exp(-0.5 * (offsets / sigma).clamp(-8, 8) ** 2) - 1e-3)
        intervals.append((torch.minimum(offsets.amax(1), -offsets.amin(1)) + 1).clamp(0, 1))
    slices, rows, columns = (
        torch.cat([gaussian.relu(), interval[:, None]], 1)
        for gaussian, interval in zip(gaussians, intervals, strict=True)
    )
    planes = (rows[..., None] * columns[..., None, :]).flatten(2)
    return (slices.transpose(1, 2) @ planes).reshape(image.shape)


def build_locator() -> UNet:
    """Build the untrained network that finds the gland in the whole field of view."""
    return UNet((16, 24, 32), block_size=4)


def build_segmenter() -> UNet:
    """Build the untrained network that segments the gland and the PZ in a window."""
    return UNet((16, 32, 48, 64), block_size=4)
