"""Runs one step many times, fast: as a CUDA graph on a GPU, and from a tape on a CPU."""

import gc
import logging
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from wakeline.compute.tape import Tape

T = TypeVar("T")

# Libraries set themselves up in the first calls, which a CUDA graph must not hold.
EAGER_CALLS = 3

logger = logging.getLogger(__name__)


class Captured(Generic[T]):
    """Calls `step`, and every call is a real one.

    The step must read and change only tensors that stay in place, and draw only from `generators`: Python's
    values are frozen when it is captured. The next call overwrites the tensors that it returns.
    """

    def __init__(
        self, step: Callable[[], T], device: torch.device, generators: Sequence[torch.Generator] = (), lanes: int = 0
    ) -> None:
        """A step that advances many `lanes` side by side says how many."""
        self._step, self._device, self._generators, self._lanes = step, device, generators, lanes
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._calls = 0
        self._replay: tuple[Callable[[], None], T] | None = None

    @property
    def replaying(self) -> bool:
        return self._replay is not None

    def __call__(self) -> T:
        if self._replay:
            replay, result = self._replay
            replay()
            return result
        self._calls += 1
        if not self._stream:
            return self._record_tape() if self._calls == 1 else self._step()
        if self._calls == EAGER_CALLS + 1:
            return self._capture_graph(self._stream)
        return self._warm_up(self._stream) if self._calls <= EAGER_CALLS else self._step()

    def _record_tape(self) -> T:
        with Tape(self._lanes) as tape:
            result = self._step()
        tape.rewind()
        if tape.obstacle:
            _warn(tape.obstacle)
            return self._step()
        tape.compile()
        self._replay = tape.replay, tree_map_only(Tensor, tape.stand_in, result)
        return self()

    def _warm_up(self, stream: torch.cuda.Stream) -> T:
        """Runs the step on the stream that will be captured, since autograd remembers where each tensor was
        first used.
        """
        stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(stream):
            result = self._step()
        torch.cuda.synchronize(self._device)
        return result

    def _capture_graph(self, stream: torch.cuda.Stream) -> T:
        unspoiled = [generator.clone_state() for generator in self._generators]
        collects = gc.isenabled()
        gc.disable()  # To free a dead graph in the middle of a capture would spoil it.
        try:
            graph = torch.cuda.CUDAGraph()
            for generator in self._generators:
                graph.register_generator_state(generator)
            # The outer `with` restores the stream, which torch.cuda.graph leaves changed if capture fails.
            with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                result = self._step()
        except RuntimeError as error:
            _warn(str(error).partition("\n")[0])
            for generator, state in zip(self._generators, unspoiled, strict=True):
                generator.graphsafe_set_state(state)  # A failed capture leaves the old state unable to draw.
            return self._step()
        finally:
            if collects:
                gc.enable()
        self._replay = graph.replay, result
        return self()  # Capturing computed nothing.


def _warn(cause: str) -> None:
    logger.warning("A training step could not be captured, so it runs more slowly: %s", cause)
