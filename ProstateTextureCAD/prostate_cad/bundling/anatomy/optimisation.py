"""The training loop of the locator and the segmenter, on a GPU if there is one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .augmentation import BatchSampler, TrainingBatch
from .unet import UNet, build_locator, build_segmenter

_BATCH_SIZES = {"locator": 3, "segmenter": 2}
_ADAM_LEARNING_RATE = 5e-3
_MUON_LEARNING_RATE = 0.012
_MUON_MOMENTUM = 0.92
_MUON_WEIGHT_DECAY = 0.03
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_WARMUP_FRACTION = 0.02
# Batches are too small to represent the data, so training ends on the running statistics.
_FROZEN_NORMALISATION_FRACTION = 0.3


def train_network(
    name: str,
    arrays: Mapping[str, Any],
    schedule: Iterable[float],
) -> UNet:
    """Train one network with a linearly decaying learning rate.

    The kernels are optimised by Muon (orthogonalised momentum), and all else by Adam.

    Parameters
    ----------
    name
        "locator" or "segmenter".
    arrays
        The training studies' rows of `dataset.build_training_arrays`.
    schedule
        The completed fraction of training, from 0 to 1, at each step.

    Returns
    -------
    UNet
        The trained network, on the CPU and in evaluation mode.
    """
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = {key: torch.as_tensor(values, device=device) for key, values in arrays.items()}
    sampler = BatchSampler(tensors, _BATCH_SIZES[name])
    network, draw_batch = (
        (build_locator(), sampler.draw_locator_batch)
        if name == "locator"
        else (build_segmenter(), sampler.draw_segmenter_batch)
    )
    network.to(device).to(memory_format=torch.channels_last)
    parameters = dict(network.named_parameters())
    kernels = [p for key, p in parameters.items() if p.ndim == 4 and key != "head.weight"]
    momenta = [torch.zeros_like(kernel) for kernel in kernels]
    adam = torch.optim.Adam([p for p in parameters.values() if all(p is not k for k in kernels)])
    for progress in schedule:
        rate = min(progress / _WARMUP_FRACTION + 0.1, 1.01 - progress)
        network.train(progress < 1 - _FROZEN_NORMALISATION_FRACTION)
        batch = draw_batch()
        network.zero_grad()
        compute_loss(network(*batch.inputs), batch).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        adam.param_groups[0]["lr"] = _ADAM_LEARNING_RATE * rate
        adam.step()
        for kernel, momentum in zip(kernels, momenta, strict=True):
            _apply_muon_step(kernel, momentum, _MUON_LEARNING_RATE * rate)
    return network.cpu().eval()


@torch.no_grad()
def _apply_muon_step(kernel: Tensor, momentum: Tensor, learning_rate: float) -> None:
    """Update `kernel` and `momentum` in place.

    `torch.optim.Muon` takes only 2-D parameters, and computes in bfloat16, which most CPUs lack.
    """
    assert kernel.grad is not None
    momentum.lerp_(kernel.grad, 1 - _MUON_MOMENTUM)
    update = kernel.grad.lerp(momentum, _MUON_MOMENTUM).flatten(1)
    update = update / (update.norm() + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(5):
        gram = update @ update.T
        update = linear * update + (cubic * gram + quintic * gram @ gram) @ update
    kernel.mul_(1 - learning_rate * _MUON_WEIGHT_DECAY)
    kernel.sub_(update.view(kernel.shape), alpha=learning_rate)


def compute_loss(log_odds: Tensor, batch: TrainingBatch) -> Tensor:
    """Sum cross-entropy and soft Dice losses, on the output pair for each sample's label source."""
    selected = torch.where(batch.is_expert[..., None], log_odds[:, :, :2], log_odds[:, :, 2:])
    gland_log_odds, pz_log_odds = selected.unbind(2)
    cross_entropy = functional.binary_cross_entropy_with_logits
    pz_fraction = (batch.pz / (batch.gland + 1e-6)).clamp(max=1)
    loss = 4 * cross_entropy(gland_log_odds, batch.gland)
    loss = loss + 4 * cross_entropy(pz_log_odds, pz_fraction, weight=batch.gland)
    gland = gland_log_odds.sigmoid()
    pz = gland * pz_log_odds.sigmoid()
    for predicted, target, weight in ((gland, batch.gland, 1.0), (pz, batch.pz, 0.5)):
        overlap, total = ((x.sum((1, 2, 3))) for x in (predicted * target, predicted + target))
        loss = loss + weight * (1 - (2 * overlap + 50) / (total + 50)).mean()
    return loss
