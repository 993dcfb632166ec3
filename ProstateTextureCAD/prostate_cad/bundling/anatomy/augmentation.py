"""Random training batches that simulate other patients, scanners, coils and fields of view.

Everything runs in PyTorch on the training device. Volumes are (batch, slice, row, column), and
positions are (superior, posterior, left) millimetres from the centre of the source gland.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ...anatomy.constants import (
    LOCATOR_PIXEL_MM,
    MISSING_POINT_INDEX,
    REFERENCE_AREA_MM2,
    SOURCE_PIXEL_MM,
    WINDOW_PIXEL_MM,
    WINDOW_SIZE,
    WINDOW_SLICE_COUNT,
)

_LOCATOR_SIZE = 48
_MODEL_LABELLED_WEIGHT = 0.6  # sampling weight, relative to a study with experts' masks


@dataclass(frozen=True)
class TrainingBatch:
    """The inputs of `UNet.forward`, and the target fractions of gland and PZ in each voxel."""

    inputs: tuple[Tensor, Tensor, Tensor]
    gland: Tensor
    pz: Tensor
    is_expert: Tensor  # whether each sample's masks were drawn by experts


class BatchSampler:
    """Draws augmented batches with PyTorch's global random generator.

    Parameters
    ----------
    arrays
        The output of `dataset.build_training_arrays`, on the training device.
    batch_size
        Samples in each batch.
    """

    def __init__(self, arrays: Mapping[str, Tensor], batch_size: int) -> None:
        self._arrays, self._batch_size = arrays, batch_size
        self._device = arrays["image"].device

    def draw_locator_batch(self) -> TrainingBatch:
        """Draw whole fields of view with the gland anywhere, cropped, or absent."""
        study = self._draw_studies()
        scale = self._draw_normal(0.1).exp()
        # Small and large glands: the whole image is scaled, and the gland further within it.
        scale = scale * (self._draw_bernoulli(0.3) * self._draw_uniform(-0.45, 0.35)).exp()
        offsets_mm = (
            self._draw_uniform(-20, 20),
            self._draw_uniform(-50, 50),
            self._draw_uniform(-50, 50),
        )
        positions = self._draw_positions(study, _LOCATOR_SIZE, LOCATOR_PIXEL_MM * scale, offsets_mm)
        growth = self._draw_bernoulli(0.35) * self._draw_uniform(-0.3, 0.45)
        falloff = torch.exp(-torch.stack(positions).square().sum(0) / (2 * 45**2))
        positions = [p * (1 - growth * falloff) for p in positions]
        image, imaged = _sample_image(study["overview"], positions, study, LOCATOR_PIXEL_MM)
        gland, pz = _sample_masks(study, positions)

        # Some fields of view extend past the body, into noise.
        in_slab = imaged.amax((2, 3), keepdim=True)
        imaged = torch.maximum(imaged, in_slab * self._draw_bernoulli(0.25))
        imaged = imaged * self._draw_crop(positions, study["radius_mm"], probability=0.45)
        image = self._augment_intensities(image, gland, pz, positions, study, noise_level=0.12)

        # Negative samples: noise, and images whose anterior and posterior are swapped.
        is_noise, is_flipped = self._draw_bernoulli(0.04), self._draw_bernoulli(0.06)
        image = torch.lerp(image, self._draw_noise_image(image), is_noise) * imaged
        image = torch.lerp(image, image.flip(2), is_flipped)
        visible = imaged * (1 - is_noise) * (1 - is_flipped)
        points = torch.full((self._batch_size, 6, 3), MISSING_POINT_INDEX, device=self._device)
        inputs = (_normalise_mean(image), torch.zeros_like(image), points)
        return TrainingBatch(inputs, gland * visible, pz * visible, torch.ones_like(is_noise) > 0)

    def draw_segmenter_batch(self) -> TrainingBatch:
        """Draw windows round the gland; some provide its mask or its six extreme points."""
        study = self._draw_studies()
        scale = (study["area_mm2"] / REFERENCE_AREA_MM2).sqrt() * self._draw_normal(0.09).exp()
        offsets_mm = (
            self._draw_normal(5),
            self._draw_normal(3) * scale,
            self._draw_normal(3) * scale,
        )
        positions = self._draw_positions(study, WINDOW_SIZE, WINDOW_PIXEL_MM * scale, offsets_mm)
        image, imaged = _sample_image(study["image"], positions, study, SOURCE_PIXEL_MM)
        gland, pz = _sample_masks(study, positions)

        # The overview fills the window beyond the source's crop, so that its edge is not learned.
        context, has_context = _sample_image(study["overview"], positions, study, LOCATOR_PIXEL_MM)
        context = context * (0.15 * _blur(torch.randn_like(image))).exp()
        image = torch.lerp(context, image, imaged)
        imaged = torch.maximum(imaged, has_context * self._draw_bernoulli(0.7))
        imaged = imaged * self._draw_crop(positions, study["radius_mm"], probability=0.2)
        image = self._augment_intensities(image, gland, pz, positions, study, noise_level=0.15)

        has_gland = self._draw_bernoulli(0.1)
        has_points = self._draw_bernoulli(0.13) * (1 - has_gland)
        # A mask or points must give a result where the image is unreadable.
        is_noise = (has_gland + has_points) * self._draw_bernoulli(0.12)
        image = torch.lerp(image, self._draw_noise_image(image), is_noise) * imaged
        gland, pz = gland * imaged, pz * imaged
        points = torch.where(has_points[..., 0] > 0, self._draw_points(gland), MISSING_POINT_INDEX)
        drawn = _blur(gland) + 0.15 * self._draw_field(gland, 8) > self._draw_uniform(0.3, 0.7)
        inputs = (_normalise_mean(image), has_gland * drawn * (_blur(gland) > 0.02), points)
        return TrainingBatch(inputs, gland, pz, study["is_expert"] > 0)

    def _draw_studies(self) -> dict[str, Tensor]:
        """Select studies, and decide which of them get an endorectal coil."""
        weights = torch.where(self._arrays["is_expert"] > 0, 1.0, _MODEL_LABELLED_WEIGHT)
        indices = torch.multinomial(weights, self._batch_size, replacement=True)
        study = {name: values[indices].float() for name, values in self._arrays.items()}
        study = {name: v.view(-1, 1, 1, 1) if v.ndim == 1 else v for name, v in study.items()}
        return study | {"has_coil": self._draw_bernoulli(0.14)}

    def _draw_positions(
        self,
        study: Mapping[str, Tensor],
        size: int,
        pixel_mm: Tensor,
        offsets_mm: tuple[Tensor, ...],
    ) -> list[Tensor]:
        """Draw the source position of each output voxel: affine, elastic and coil deformations.

        Most samples keep the source's slices, as inference does.
        """
        is_resliced, slice_mm = self._draw_bernoulli(0.25), study["slice_mm"]
        slices = torch.arange(WINDOW_SLICE_COUNT, device=self._device) - WINDOW_SLICE_COUNT // 2
        pixels = torch.arange(size, device=self._device) - (size - 1) / 2
        step_mm = slice_mm * (is_resliced * self._draw_uniform(-0.45, 0.55)).exp()
        z = slices[:, None, None] * step_mm + (offsets_mm[0] / slice_mm).round() * slice_mm
        y = pixels[:, None] * pixel_mm * self._draw_normal(0.07).exp() + offsets_mm[1]
        x = pixels * pixel_mm * self._draw_normal(0.07).exp() + offsets_mm[2]
        x = x * (2 * self._draw_bernoulli(0.5) - 1)
        y, x = _rotate(y, x, self._draw_normal(0.11))
        z, y = _rotate(z, y, is_resliced * self._draw_uniform(-0.35, 0.35))
        y = y + z * self._draw_normal(0.07)
        z, y, x = torch.broadcast_tensors(z, y, x)
        warp_mm = self._draw_bernoulli(0.7) * self._draw_uniform(0, 2.5)
        y, x = (p + warp_mm * self._draw_field(p, 6) for p in (y, x))
        # The coil's balloon indents the posterior surface.
        indentation = torch.exp(-(x**2) / (2 * 17**2) - (y - study["posterior_mm"]) ** 2 / 450)
        return [z, y + study["has_coil"] * self._draw_uniform(1, 8) * indentation, x]

    def _draw_crop(self, positions: list[Tensor], radius_mm: Tensor, probability: float) -> Tensor:
        """Draw a mask of a smaller field of view, which may cut through the gland or miss it."""
        is_cropped, inside = self._draw_bernoulli(probability), torch.ones_like(positions[0])
        for axis, position in enumerate(positions):
            # The field's edges are parallel to the output's axes.
            profile = position.mean([other + 1 for other in range(3) if other != axis], True)
            for sign in (-1, 1):
                limit_mm = radius_mm * (
                    self._draw_uniform(0.9, 2.5) if axis else self._draw_uniform(0.3, 2)
                )
                limit_mm = torch.lerp(
                    limit_mm,
                    radius_mm * self._draw_uniform(-1.6, 1),
                    self._draw_bernoulli(probability / 8),
                )
                inside = inside * (1 - is_cropped * (sign * profile > limit_mm))
        return inside

    def _augment_intensities(
        self,
        image: Tensor,
        gland: Tensor,
        pz: Tensor,
        positions: list[Tensor],
        study: Mapping[str, Tensor],
        noise_level: float,
    ) -> Tensor:
        """Vary tissue contrast, tumours, the coil profile, sharpness and noise."""
        image = image / study["gland_mean"]
        image = self._add_tumour(image, gland, pz, positions, study["radius_mm"])
        # An empty bladder is no brighter than the gland.
        z, y, x = positions
        bladder = (z - study["radius_mm"] - 6) ** 2 + (y + 15) ** 2 + x**2 < 30**2
        bladder = bladder * (1 - gland) * self._draw_bernoulli(0.1)
        wall = self._draw_uniform(0.5, 0.9) * (0.2 * self._draw_field(image, 32)).exp()
        image = torch.lerp(image, torch.minimum(image, wall), bladder)

        log_gain = self._draw_normal(0.15) * _blur(pz) + self._draw_normal(0.1) * _blur(gland)
        log_gain = self._draw_bernoulli(0.5) * log_gain
        log_gain += (
            self._draw_bernoulli(0.3) * 0.25 * self._draw_field(image, 10) * (1 - _blur(gland))
        )
        log_gain += self._draw_uniform(0, 0.35) * self._draw_field(image, 3)
        remap = self._draw_bernoulli(0.5) * self._draw_normal(0.13)
        log_gain += remap * torch.sin(image * self._draw_uniform(1, 4) + self._draw_uniform(0, 6.3))
        image = image ** self._draw_normal(0.22).exp() * log_gain.exp()
        image = self._add_coil(image, gland, positions, study)

        # Negative weights sharpen: the stored images are smoother than a resampled original.
        image = torch.lerp(image, _blur(image), self._draw_uniform(-0.4, 0.7))
        image = torch.lerp(image, _blur(image), self._draw_bernoulli(0.08))
        neighbours = (image.roll(1, 1) + image.roll(-1, 1)) / 2
        image = torch.lerp(
            image, neighbours, self._draw_bernoulli(0.15) * self._draw_uniform(0, 0.45)
        )
        sigma = self._draw_bernoulli(0.6) * noise_level * self._draw_uniform(0, 1) ** 2 + 0.01
        image = torch.hypot(
            image + sigma * torch.randn_like(image), sigma * torch.randn_like(image)
        )
        image = torch.lerp(
            image, image.clamp(max=self._draw_uniform(2, 5)), self._draw_bernoulli(0.15)
        )
        return (image + self._draw_bernoulli(0.2) * self._draw_uniform(-0.15, 0.4)).relu()

    def _add_tumour(
        self, image: Tensor, gland: Tensor, pz: Tensor, positions: list[Tensor], radius_mm: Tensor
    ) -> Tensor:
        """Replace part of the gland or of the PZ, up to all of it, with dark uniform tissue."""
        offsets = [p / radius_mm - self._draw_uniform(-0.8, 0.8) for p in positions]
        distance = torch.stack(offsets).square().sum(0).sqrt()
        extent = self._draw_uniform(0.3, 1.7) + 0.15 * self._draw_field(image, 10)
        tumour = ((extent - distance) * 8).clamp(0, 1) * torch.lerp(
            gland, pz, self._draw_bernoulli(0.5)
        )
        texture = self._draw_uniform(0.45, 0.85) * (0.3 * _blur(torch.randn_like(image))).exp()
        weight = self._draw_bernoulli(0.2) * self._draw_uniform(0.7, 1) * _blur(tumour)
        return torch.lerp(image, texture, weight)

    def _add_coil(
        self, image: Tensor, gland: Tensor, positions: list[Tensor], study: Mapping[str, Tensor]
    ) -> Tensor:
        """Add a balloon behind the gland, and a gain that decays with the distance from it."""
        z, y, x = positions
        radius_mm, wall_mm = self._draw_uniform(13, 24), self._draw_uniform(1.5, 5)
        distance = torch.hypot(y - study["posterior_mm"] - wall_mm - radius_mm, x)
        balloon = (radius_mm - distance).clamp(0, 1) * (1 - 4 * _blur(gland)).relu()
        filling = 0.04 + 1.6 * self._draw_bernoulli(0.15)  # air or barium; sometimes water
        proximity = radius_mm**2 / (torch.maximum(distance, radius_mm) ** 2 + z**2 / 4)
        gain = self._draw_uniform(0, 3.2).exp() - 1
        profile = (1 + gain * proximity**1.5) / (1 + 0.15 * gain)
        return torch.lerp(image, torch.lerp(image, filling, balloon) * profile, study["has_coil"])

    def _draw_points(self, gland: Tensor) -> Tensor:
        """Simulate six clicks, from the exact extremes to hurried ones near the gland's axes."""
        axes = [torch.arange(n, device=self._device).float() for n in gland.shape[1:]]
        indices = torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)
        weights = gland.flatten(1)
        centre = weights @ indices.T / (weights.sum(1, keepdim=True) + 1)
        offsets = indices - (centre + 1.5 * torch.randn_like(centre))[..., None]
        offsets[:, 0] *= 2.5  # the typical slice thickness, in pixels
        curvature = (self._draw_uniform(-7, -3.5).exp()).view(-1, 1)
        squared_distance, points = (offsets**2).sum(1), []
        for offset in offsets.unbind(1):
            penalty = curvature * (squared_distance - offset**2) + 1e4 * (weights < 0.5)
            points += [indices.T[(sign * offset - penalty).argmax(1)] for sign in (-1, 1)]
        clicks = torch.stack(points, 1)
        clicks[..., 1:] += 0.9 * torch.randn_like(clicks[..., 1:])
        clicks[..., 0] += (0.3 * torch.randn_like(clicks[..., 0])).round()
        return clicks

    def _draw_noise_image(self, like: Tensor) -> Tensor:
        texture = (
            self._draw_field(like, 24) * self._draw_uniform(0, 1) + self._draw_field(like, 6) / 2
        )
        texture = torch.lerp(texture, torch.randn_like(like), self._draw_uniform(0, 1) ** 2)
        return (texture * self._draw_uniform(-4, 0).exp()).exp()

    def _draw_field(self, like: Tensor, knot_count: int) -> Tensor:
        """Draw a smooth random field with `knot_count` standard normal knots along each row."""
        shape = (self._batch_size, 1, min(knot_count, 12), knot_count, knot_count)
        knots = torch.randn(shape, device=self._device)
        return functional.interpolate(knots, like.shape[1:], mode="trilinear")[:, 0]

    def _draw_uniform(self, low: float, high: float) -> Tensor:
        return torch.empty(self._batch_size, 1, 1, 1, device=self._device).uniform_(low, high)

    def _draw_normal(self, sigma: float) -> Tensor:
        return torch.empty(self._batch_size, 1, 1, 1, device=self._device).normal_(0, sigma)

    def _draw_bernoulli(self, probability: float) -> Tensor:
        return torch.empty(self._batch_size, 1, 1, 1, device=self._device).bernoulli_(probability)


def _rotate(first: Tensor, second: Tensor, radians: Tensor) -> tuple[Tensor, Tensor]:
    cosine, sine = radians.cos(), radians.sin()
    return cosine * first - sine * second, sine * first + cosine * second


def _blur(volume: Tensor) -> Tensor:
    """Average each voxel's in-plane 3 × 3 neighbourhood."""
    padded = functional.pad(volume, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _normalise_mean(image: Tensor) -> Tensor:
    """Scale each sample so that its imaged voxels have a mean of 1."""
    total, count = (values.sum((1, 2, 3), keepdim=True) for values in (image, image > 0))
    return image * count / (total + 1e-6)


def _sample(channels: Tensor, positions: list[Tensor], slice_mm: Tensor, pixel_mm: float) -> Tensor:
    """Interpolate (batch, channel, slice, row, column) volumes that are centred on the gland."""
    spacings: tuple[Tensor | float, ...] = (slice_mm, pixel_mm, pixel_mm)
    coordinates = [
        2 * position / (spacing * length)
        for position, spacing, length in zip(positions, spacings, channels.shape[2:], strict=True)
    ]
    return functional.grid_sample(channels, torch.stack(coordinates[::-1], -1), align_corners=False)


def _sample_image(
    source: Tensor, positions: list[Tensor], study: Mapping[str, Tensor], pixel_mm: float
) -> tuple[Tensor, Tensor]:
    """Interpolate an image, and the mask of where it has data."""
    channels = torch.stack([source, (source > 0).float()], 1)
    values, coverage = _sample(channels, positions, study["slice_mm"], pixel_mm).unbind(1)
    return values / coverage.clamp(min=0.5), (coverage > 0.5).float()


def _sample_masks(study: Mapping[str, Tensor], positions: list[Tensor]) -> tuple[Tensor, ...]:
    channels = torch.stack([study["gland"], study["pz"]], 1) / 255
    return _sample(channels, positions, study["slice_mm"], SOURCE_PIXEL_MM).clamp(0, 1).unbind(1)
