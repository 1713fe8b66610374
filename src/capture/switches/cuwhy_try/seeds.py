"""Makes runs draw the same random numbers, with or without a switch."""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from .patching import Function, around
from .protocol import Plan, log
from .steps import Steps, rank


class Generator(NamedTuple):
    seed: Callable[[int], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    # A state as text, in full.
    spell: Callable[[Any], str]

    def fingerprint(self, state: Any) -> int:
        return zlib.crc32(self.spell(state).encode())


def host_generators() -> list[Generator]:
    own = torch.default_generator
    generators = [
        Generator(random.seed, random.getstate, random.setstate, str),
        Generator(own.manual_seed, own.get_state, own.set_state, lambda state: str(state.tolist())),
    ]
    try:
        from numpy import random as numpy
    except ImportError:
        return generators
    return [*generators, Generator(numpy.seed, numpy.get_state, numpy.set_state, str)]


def fix(plan: Plan, steps: Steps) -> None:
    """A seed that the program sets later replaces ours."""
    generators = host_generators()
    torch.manual_seed(rank())
    for generator in generators:
        generator.seed(rank())
    if plan.notes_values:
        seed_each_batch(generators, steps)
    if plan.aligns_random:
        align_dropout()


def seed_each_batch(generators: list[Generator], steps: Steps) -> None:
    """A batch then gets the same augmentations, whichever worker loads it."""
    has_noted_worker = False

    @around(_MapDatasetFetcher, "fetch")
    def fetch(original: Function, fetcher: object, indices: object) -> Any:
        nonlocal has_noted_worker
        if not steps.is_before_timing():
            return original(fetcher, indices)
        own_states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.seed(zlib.crc32(repr(indices).encode()))
        worker = torch.utils.data.get_worker_info()
        seeded_states = [generator.get_state() for generator in generators] if worker and not has_noted_worker else []
        try:
            return original(fetcher, indices)
        finally:
            # Our seeds would hide that the program gives all of its workers the same one.
            for generator, own, seeded in zip(generators, own_states, seeded_states):  # noqa: B905
                has_noted_worker = True
                if generator.spell(generator.get_state()) != generator.spell(seeded):
                    log("worker-seed", worker=worker.id, state=generator.fingerprint(own))
            for at, generator in enumerate(generators):
                generator.set_state(own_states[at])


def align_dropout() -> None:
    """Compiled kernels have a generator of their own, and a mask is drawn in the order of the tensor's memory."""
    from torch._inductor import config

    config.fallback_random = True
    dropout = torch.nn.functional.dropout

    # Not through `around`, since compiled models need it too.
    def dropout_in_plain_order(input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if input.dim() == 4 and input.is_contiguous(memory_format=torch.channels_last):
            return dropout(input.contiguous(), *args, **kwargs).contiguous(memory_format=torch.channels_last)
        return dropout(input, *args, **kwargs)

    torch.nn.functional.dropout = dropout_in_plain_order
