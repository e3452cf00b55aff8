"""Spending a budget of steps in seeded chunks, here or in workers, with the same result."""

import math
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from verigym_core.bindings.observations import ObservationReader
from verigym_core.errors import ArgumentError, SimulationError, UnsupportedError, VeriGymWarning
from verigym_core.solving.clock import Clock
from verigym_envs.gymnasium_envs import old_api_fault
from verigym_envs.learning.abstraction.scheme import Abstraction
from verigym_envs.learning.counting.tally import Tally
from verigym_envs.learning.sampling.behaviours import Behaviour
from verigym_envs.learning.sampling.horizon import Horizon
from verigym_envs.learning.sampling.probes import copies_repeat
from verigym_envs.learning.sampling.seeds import Stream
from verigym_envs.learning.sampling.simulator import Simulator
from verigym_envs.learning.sampling.visits import Visits, refuse_nonsense
from verigym_envs.learning.sampling.walks import STEPS_AFTER_JUMP, Chunk, further_starts, walk

_LONE_CHUNKS = 16
_MOST_LONE_STEPS = 50_000
_FEWEST_COPIES = 4
_WAVES_OF_JUMPS = 2
_ATTEMPTS = 3


class SimulatorFailed(SimulationError):  # noqa: N818
    """The simulator or the user's policy raised, or workers kept dying."""


class _Counted(NamedTuple):
    tally: Tally
    error: BaseException | None
    longest: int


class Sampler:
    """Runs a simulator.

    Args:
        simulator: What to run.
        seed: Decides all random numbers.
        n_jobs: How many joblib workers to use.
        advance: Hears of each number of steps taken.
        first_chunk: How many chunks of this seed were counted in earlier runs.

    Attributes:
        next_chunk: How many chunks of this seed are used up.
        recorded: The steps that `record` took.
    """

    def __init__(
        self,
        simulator: Simulator,
        seed: int,
        n_jobs: int,
        advance: Callable[[int], object],
        first_chunk: int = 0,
    ) -> None:
        self.simulator = simulator
        self.next_chunk = first_chunk
        self.recorded: list[Visits] = []
        self._horizon = Horizon(simulator.episode_steps)
        self._next_pilot = 0
        self._seed = seed
        self._n_jobs = n_jobs
        self._advance = advance
        self._is_probed = False

    @property
    def least_round(self) -> int:
        """The fewest steps in which every copy can run a whole episode."""
        env = self.simulator.env
        return self.simulator.episode_steps * (env.num_envs if isinstance(env, VectorEnv) else 1)

    def scouting_round(self, behaviour: Behaviour, left: int) -> int:
        """How many of the steps `left` to take before the length of episodes is judged again."""
        could_be_wider = not isinstance(self.simulator.env, VectorEnv) and (
            left < self.simulator.most_copies(behaviour.batching) * self._horizon.limit
        )
        return self._horizon.scouting_steps(left) if could_be_wider else left

    def record(self, reader: ObservationReader, behaviour: Behaviour, steps: int) -> Visits:
        """Take steps whose random numbers no counted step shares; return all such steps so far."""
        for chunk in self._chunks(behaviour, steps, Stream.PILOT, self._next_pilot):
            self._next_pilot += 1
            try:
                for block in walk(self.simulator, reader, behaviour, chunk):
                    refuse_nonsense(block.rows, block.rewards)
                    self.recorded.append(block)
            except Exception as error:
                raise explained(error) from error
            self._advance(chunk.steps)
        self.recorded = [Visits.of_blocks(self.recorded)]
        return self.recorded[0]

    def count(self, abstraction: Abstraction, behaviour: Behaviour, steps: int) -> Iterator[Tally]:
        """Take steps and yield their counts, chunk by chunk. What is counted precedes any error."""
        chunks = self._chunks(behaviour, steps, Stream.COUNTING, self.next_chunk)
        self.next_chunk += len(chunks)
        if len(chunks) > 1 and self._can_use_workers(abstraction, behaviour):
            results = self._in_workers(abstraction, behaviour, chunks)
        else:
            results = (_count(self.simulator, abstraction, behaviour, chunk) for chunk in chunks)
        longest = 0
        for chunk, (tally, error, length) in zip(chunks, results, strict=True):
            yield tally
            if error is not None:
                raise explained(error) from error
            self._advance(chunk.steps)
            longest = max(longest, 0 if chunk.jumping else length)
        self._horizon.hear(steps, longest)

    def _chunks(self, behaviour: Behaviour, steps: int, stream: int, first: int) -> list[Chunk]:
        """If the behaviour jumps, half of the steps follow jumps, in chunks of their own."""
        limit, most_copies = self._horizon.limit, self.simulator.most_copies(behaviour.batching)
        jumped = 0 if behaviour.jumps is None else steps // 2
        parts = [(steps - jumped, self._horizon.steps(behaviour.jumps), most_copies, False)]
        if jumped:
            jumpers = most_copies * self.simulator.jumps_together
            parts.append((jumped, _WAVES_OF_JUMPS * STEPS_AFTER_JUMP, jumpers, True))
        chunks: list[Chunk] = []
        for total, horizon, most, follows_jumps in parts:
            lone_size = max(min(steps / _LONE_CHUNKS, _MOST_LONE_STEPS), 4 * limit)
            size = max(most * horizon, _MOST_LONE_STEPS) if most else lone_size
            nr_chunks = max(round(total / size), 1)
            each, extra = divmod(total, nr_chunks)
            copies = min(most, math.ceil(each / horizon))
            if jumped and copies:  # Few sizes, so that both vector environments are reused.
                copies = 1 << (copies.bit_length() - 1)
            copies *= copies >= _FEWEST_COPIES
            for number in range(nr_chunks):
                seed = self._seed, stream, first + len(chunks)
                chunks.append(Chunk(seed, each + (number < extra), copies, limit, follows_jumps))
        return chunks

    def _can_use_workers(self, abstraction: Abstraction, behaviour: Behaviour) -> bool:
        if self._n_jobs != 1 and not self._is_probed:
            self._is_probed = True
            if not copies_repeat(self.simulator, abstraction.cells.reader, behaviour):
                self._n_jobs = 1
                warnings.warn(
                    "sampling stays in this process: workers need an environment and a policy that "
                    "can be copied, and whose randomness all comes from reset(seed=...)",
                    VeriGymWarning,
                    stacklevel=2,
                )
        return self._n_jobs != 1

    def _in_workers(
        self, abstraction: Abstraction, behaviour: Behaviour, chunks: list[Chunk]
    ) -> Iterator[_Counted]:
        from joblib import Parallel, delayed

        # As bytes, the job is copied for each chunk even where workers are threads.
        job = self.simulator.packed(abstraction, behaviour)
        done, attempts = 0, 0
        while done < len(chunks):
            tasks = (delayed(_count_remotely)(job, chunk) for chunk in chunks[done:])
            try:
                for result in Parallel(self._n_jobs, return_as="generator", batch_size=1)(tasks):
                    done, attempts = done + 1, 0
                    yield result
            except Exception as error:  # A worker died, and its chunks are simply run again.
                if (attempts := attempts + 1) == _ATTEMPTS:
                    raise SimulatorFailed(f"workers keep failing: {error}") from error


def explained(error: BaseException) -> BaseException:
    """What to raise for an exception that came out of a running simulator."""
    if not isinstance(error, Exception):
        return KeyboardInterrupt()
    if isinstance(error, ArgumentError | UnsupportedError):
        return SimulationError(str(error))
    fault = old_api_fault(error)
    return SimulatorFailed(fault or f"sampling failed with {type(error).__name__}: {error}")


def _count(
    simulator: Simulator, abstraction: Abstraction, behaviour: Behaviour, chunk: Chunk
) -> _Counted:
    tally, reader = Tally.empty(abstraction), abstraction.cells.reader

    def add(blocks: Iterable[Visits]) -> None:
        for visits in blocks:
            with Clock().catching_interrupts():
                tally.add(abstraction, visits)

    try:
        add(walked := walk(simulator, reader, behaviour, chunk))
        add(further_starts(simulator, reader, chunk, int(tally.counts.sum()) - tally.nr_steps))
    except (Exception, KeyboardInterrupt) as error:
        return _Counted(tally, error, 0)
    return _Counted(tally, None, walked.longest)


def _count_remotely(job: bytes, chunk: Chunk) -> _Counted:
    remake, abstraction, behaviour = pickle.loads(job)
    with closing(Simulator(remake)) as simulator:
        counted = _count(simulator, abstraction, behaviour, chunk)
    return counted._replace(error=counted.error and _portable(counted.error))


def _portable(error: BaseException) -> Any:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
