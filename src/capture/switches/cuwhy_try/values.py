"""Notes the batches, outputs and losses of the first steps, which are never timed."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .models import Models, is_training_thread
from .patching import Function, around, is_capturing
from .protocol import log
from .steps import Steps, rank

# Training amplifies rounding with each step, so later losses say little about a switch.
LOSS_STEPS = 4
# So many of each are noted at most. A loader may repeat itself only once every worker has had a turn.
MOST_NOTED = {"batches": 64, "outputs": 8, "losses": 64}
# Of a batch or an output, the first tensors; of each, this many elements and its mean magnitude.
MOST_TENSORS, MOST_ELEMENTS = 4, 64
# Steps of this share of a tensor spread evenly over it, and never fall into step with its rows.
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        # Sparse, nested, quantized and sharded tensors cannot be indexed as others are.
        is_dense = value.layout == torch.strided and not (value.is_nested or value.is_quantized or value.is_meta)
        if is_dense and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and value.numel():
            yield value
    elif isinstance(value, (list, tuple)):
        for part in value:
            yield from tensors_in(part)
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from tensors_in([getattr(value, field.name, None) for field in dataclasses.fields(value)])


def sample(tensor: torch.Tensor) -> list[float | None]:
    """The same elements in any memory format. JSON has no NaN, so what is not finite becomes None."""
    flat = (torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()).reshape(-1)
    size = flat.numel()
    places = range(size) if size <= MOST_ELEMENTS else [int(n * GOLDEN_RATIO % 1 * size) for n in range(MOST_ELEMENTS)]
    # Summed in doubles and then rounded, it does not depend on how many threads add it up.
    magnitude = flat.float().abs().mean(dtype=torch.float64).float()
    numbers = [*flat[list(places)].double().tolist(), magnitude.item()]
    return [number if math.isfinite(number) else None for number in numbers]


def random_state() -> list[int]:
    state: list[int] = torch.get_rng_state().tolist()
    return state + (torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else [])


def note(steps: Steps, models: Models) -> None:
    noted: Counter[str] = Counter()
    is_loss_noted = False
    state_before_call: list[int] = []

    def add(quantity: str, value: object) -> None:
        if noted[quantity] < MOST_NOTED[quantity] and steps.is_before_timing() and not is_capturing():
            noted[quantity] += 1
            tensors = (it for it in tensors_in(value) if quantity == "batches" or it.is_floating_point())
            samples = [sample(tensor) for tensor in itertools.islice(tensors, MOST_TENSORS)]
            log("values", quantity=quantity, rank=rank(), tensors=samples)

    @around(_BaseDataLoaderIter, "__next__")
    def next_batch(original: Function, iterator: object) -> Any:
        batch = original(iterator)
        if is_training_thread():
            add("batches", batch)
        return batch

    def before_call() -> None:
        if steps.count == 0 and not is_capturing():
            state_before_call[:] = random_state()

    # Only in the first step are the weights the same, so that outputs differ by one pass's rounding.
    def after_call(output: object) -> None:
        if steps.count == 0 and not is_capturing():
            if random_state() != state_before_call:
                log("draws-random")
            add("outputs", output)

    models.before_call.append(before_call)
    # Ahead of the callback that may end the step.
    models.after_call.insert(0, after_call)

    # Runs may overflow in different steps, so losses are noted before they are scaled.
    @around(torch.amp.GradScaler, "scale")
    def scale(original: Function, scaler: object, outputs: object) -> Any:
        nonlocal is_loss_noted
        if steps.count < LOSS_STEPS:
            add("losses", outputs)
            is_loss_noted = True
        return original(scaler, outputs)

    @around(torch.autograd, "backward")
    def backward(original: Function, tensors: object, *args: Any, **kwargs: Any) -> None:
        nonlocal is_loss_noted
        # Activation checkpoints run backward passes of their own, from tensors that are no losses.
        if steps.count < LOSS_STEPS and not is_loss_noted and isinstance(tensors, torch.Tensor):
            add("losses", tensors)
        is_loss_noted = False
        original(tensors, *args, **kwargs)
