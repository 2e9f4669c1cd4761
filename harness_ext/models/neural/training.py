"""Training a system on first use, with checkpoints, and caching its weights."""

import json
import logging
import random
import time
from collections import defaultdict
from pathlib import Path

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from tqdm import tqdm

from harness_ext.corpora import TrainingData
from harness_ext.errors import ArgevalError
from harness_ext.files import get_cache_directory, hash_texts, write_file
from harness_ext.metrics.documents import Document
from harness_ext.models.neural.encoder import Encoder
from harness_ext.models.neural.system import System

LEARNING_RATE = 1e-3
ENCODER_LEARNING_RATE = 0.03
"""Divided by the encoder's hidden size, since wider encoders need smaller steps."""
WARMUP_RATIO = 0.05
CHECKPOINT_INTERVAL_SECONDS = 120
TIMED_PAIR_COUNT = 3

log = logging.getLogger("lm_eval.argeval")


def load_system(
    system_class: type[System], data: TrainingData, encoder: str, epochs: int, seed: int, device: str | None
) -> System:
    """Return the trained system, from the cache if it is there. `device` is the value of --device."""
    torch_device = _select_device(device)
    torch.manual_seed(seed)
    system: System = system_class(Encoder(encoder)).to(torch_device)
    cache_key = hash_texts(json.dumps([system_class.VERSION, system.encoder.fingerprint, epochs, seed, data.pairs]))
    weights = get_cache_directory("neural") / f"{system_class.__name__.lower()}-{cache_key}.safetensors"
    checkpoint = weights.with_suffix(".unfinished.safetensors")
    with FileLock(weights.with_suffix(".lock")):  # a second process waits for the first one's weights
        try:
            if not weights.is_file():
                log.warning("Training on %s, for %d epoch(s), with the encoder %s.", data, epochs, encoder)
                train_system(system, data.pairs, epochs, seed, checkpoint)
                write_file(weights, save(get_trainable_weights(system)))
                checkpoint.unlink(missing_ok=True)
            system.load_state_dict(load_file(weights), strict=False)
        except SafetensorError as error:
            raise ArgevalError(f"A file in {weights.parent} is damaged ({error}). Delete that directory.") from error
    system.eval().requires_grad_(False)
    return system


def _select_device(name: str | None) -> torch.device:
    """lm-eval's default is `cuda:0`, so that value selects the best available device."""
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if name is None or name == "cuda:0":
        return gpu or torch.device("cpu")
    gpus = [gpu.type, *(f"{gpu.type}:{index}" for index in range(torch.accelerator.device_count()))] if gpu else []
    if name not in (devices := ["cpu", *gpus]):
        raise ArgevalError(f"This machine has no device {name!r}. Leave out --device, or give {' or '.join(devices)}.")
    return torch.device(name)


def train_system(system: System, documents: list[Document], epochs: int, seed: int, checkpoint: Path) -> None:
    """Train in place. On a CPU, `seed` determines the weights, however often the training is interrupted."""
    order = random.Random(seed)
    schedule = [document for _ in range(epochs) for document in order.sample(documents, len(documents))]
    optimizer = _build_optimizer(system)
    start_step = _load_checkpoint(system, optimizer, checkpoint) if checkpoint.is_file() else 0
    system.train()
    seconds = _estimate_remaining_seconds(system, documents, start_step, len(schedule))
    duration = f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{max(1, round(seconds / 60))} minute(s)"
    log.warning(
        "%s will take about %s on this machine's %s. If it stops, the same command resumes it.",
        *(
            "The rest of the training" if start_step else "The training",
            duration,
            system.encoder.model.device.type.upper(),
        ),
    )

    saved_at = time.monotonic()
    for step in tqdm(range(start_step, len(schedule)), "Training", len(schedule), initial=start_step, unit="pair"):
        torch.manual_seed(seed * len(schedule) + step)
        progress = (step + 1) / (len(schedule) + 1)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min(progress / WARMUP_RATIO, (1 - progress) / (1 - WARMUP_RATIO))
        for loss in system.compute_losses(schedule[step]):
            optimizer.zero_grad()
            loss.backward()
            for group in optimizer.param_groups:
                torch.nn.utils.clip_grad_norm_(group["params"], 5)
            optimizer.step()
        if time.monotonic() - saved_at >= CHECKPOINT_INTERVAL_SECONDS:
            _save_checkpoint(system, optimizer, step + 1, checkpoint)
            saved_at = time.monotonic()


def get_trainable_weights(system: System) -> dict[str, Tensor]:
    return {name: weight for name, weight in system.named_parameters() if weight.requires_grad}


def _build_optimizer(system: System) -> torch.optim.Optimizer:
    by_rate = defaultdict(list)
    for name, weight in get_trainable_weights(system).items():
        by_rate[
            ENCODER_LEARNING_RATE / system.encoder.hidden_size if name.startswith("encoder.") else LEARNING_RATE
        ].append(weight)
    return torch.optim.AdamW([{"params": weights, "peak": rate} for rate, weights in by_rate.items()], fused=True)


def _estimate_remaining_seconds(system: System, documents: list[Document], start_step: int, steps: int) -> float:
    """Time pairs of typical length twice, since the first epoch may cache encodings for the later ones."""
    sizes = [sum(len(line) for passage in pair["passages"] for line in passage["lines"]) for pair in documents]
    mean_size = sum(sizes) / len(sizes)
    typical = sorted(range(len(sizes)), key=lambda index: abs(sizes[index] - mean_size))[:TIMED_PAIR_COUNT]
    step_seconds = []
    for _ in range(2):
        start = time.monotonic()
        for index in typical:
            for loss in system.compute_losses(documents[index]):
                loss.backward()
        step_seconds.append((time.monotonic() - start) / len(typical))
    first_epoch = max(len(documents) - start_step, 0)
    return first_epoch * step_seconds[0] + (steps - start_step - first_epoch) * step_seconds[1]


def _save_checkpoint(system: System, optimizer: torch.optim.Optimizer, steps: int, checkpoint: Path) -> None:
    states = optimizer.state_dict()["state"]
    moments = {f"{index} {name}": value for index, state in states.items() for name, value in state.items()}
    write_file(checkpoint, save({**get_trainable_weights(system), **moments, "steps": torch.tensor(steps)}))


def _load_checkpoint(system: System, optimizer: torch.optim.Optimizer, checkpoint: Path) -> int:
    saved = load_file(checkpoint)
    system.load_state_dict({name: saved.pop(name) for name in get_trainable_weights(system)}, strict=False)
    steps = int(saved.pop("steps"))
    states: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in saved.items():
        index, name = key.split()
        states[int(index)][name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    return steps
