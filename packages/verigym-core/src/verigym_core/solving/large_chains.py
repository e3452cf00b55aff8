"""Solves for the correction of a large component, where sweeps are too slow."""

from collections.abc import Callable

import numpy as np

from verigym_core.arrays import FloatArray
from verigym_core.compiled import lean_kernel, unsigned
from verigym_core.solving.correction import Chain, row_product
from verigym_core.solving.factors import Factors, eliminate_from, substitute

_FINEST_THRESHOLD, _FIRST_THRESHOLD, _ROUGH_THRESHOLD = 1e-14, 5e-3, 3e-2
_FEW_ITERATIONS, _MOST_ITERATIONS = 8, 40
# Efforts count visits to an entry of the factors.
_EFFORT_PER_STATE, _EFFORT_AT_ANY_SIZE, _EFFORT_PER_CALL = 600, 2_000_000, 50_000_000
_MOST_DOUBLINGS = 5
_FEW_ENTRIES_PER_STATE, _ROOM_PER_STATE, _ROOM_AT_ANY_SIZE = 12, 24, 4_000_000


class ChainSolver:
    """BiCGSTAB, preconditioned by incomplete factors that get finer while it is slow.

    Attributes:
        passes: About how many Bellman sweeps the work so far was worth.
    """

    def __init__(
        self, chain: Chain, size: int, nr_branches: int, check_time: Callable[[], None]
    ) -> None:
        self._chain, self._size, self._check_time = chain, size, check_time
        entries = min(_ROOM_PER_STATE * size + nr_branches + _ROOM_AT_ANY_SIZE, 2**32 - 1)
        self._factors = Factors.with_room_for(size, entries)
        self._threshold, self._finest = _FIRST_THRESHOLD, _FINEST_THRESHOLD
        self._effort = _EFFORT_PER_STATE * size + 4 * nr_branches + _EFFORT_AT_ANY_SIZE
        self._doublings = 0
        self.passes = 0

    def solve(self, goal: float, leak: float) -> float:
        """Solve (1 + leak) d = r + P d until no residual exceeds `goal`; return the largest."""
        while not self._factorise(leak):
            self._threshold = self._finest = 3 * self._threshold
        left, iterations = self._iterate(goal, leak)
        self.passes += 10 + 4 * iterations
        if left > goal:
            self._try_harder()
        elif iterations > _FEW_ITERATIONS:
            self._threshold = max(self._threshold / 3, self._finest)
        elif iterations == 1 and self._factors.nr_entries > _FEW_ENTRIES_PER_STATE * self._size:
            self._threshold *= 2 if self._threshold < _ROUGH_THRESHOLD / 2 else 1
        return left

    def _try_harder(self) -> None:
        if self._doublings < _MOST_DOUBLINGS:
            self._doublings += 1
            self._effort *= 2
            self._finest = max(self._finest / 3, _FINEST_THRESHOLD)
        self._threshold = max(self._threshold / 30, self._finest)

    def _factorise(self, leak: float) -> bool:
        """Give up as soon as the pace shows that the factors would cost too much."""
        share, state, spent = min(self._effort // 8, _EFFORT_PER_CALL), 0, 0
        while state < self._size:
            if spent > self._effort * (state / self._size + 0.15):
                return False
            self._check_time()
            state = eliminate_from(self._chain, self._factors, leak, self._threshold, state, share)
            spent += share
        return True

    def _iterate(self, goal: float, leak: float) -> tuple[float, int]:
        """Leave the best iterate as the correction; return its residual and the iterations."""
        chain, size = self._chain, self._size
        shadow, correction = chain.residual[:size], chain.correction[:size]
        current, step, image, second = np.zeros((4, size))
        residual, direction = shadow.copy(), shadow.copy()
        best, rho = np.inf, _dot(shadow, shadow)
        correction[:] = 0

        def precondition(vector: FloatArray, product: FloatArray) -> None:
            self._check_time()
            substitute(self._factors, vector, step)
            _multiply(chain, leak, step, product)

        def advance(length: float, product: FloatArray) -> bool:
            nonlocal best
            left = _advance(length, step, product, current, residual)
            if left < best:
                best, correction[:] = left, current
            return best <= goal or not np.isfinite(left)

        with np.errstate(all="ignore"):
            for iteration in range(1, _MOST_ITERATIONS + 1):
                precondition(direction, image)
                if advance(alpha := rho / _dot(image, shadow), image):
                    return best, iteration
                precondition(residual, second)
                if advance(omega := _dot(second, residual) / _dot(second, second), second):
                    return best, iteration
                previous, rho = rho, _dot(residual, shadow)
                direction -= omega * image
                direction *= rho / previous * alpha / omega
                direction += residual
        return best, _MOST_ITERATIONS


def _dot(first: FloatArray, second: FloatArray) -> np.float64:
    # Not `@`, whose threads would spin beside ours.
    return np.float64(np.einsum("i,i", first, second))


@lean_kernel
def _multiply(chain: Chain, leak: float, vector: FloatArray, product: FloatArray) -> None:
    for row in range(unsigned(len(vector))):
        product[row] = (1 + leak) * vector[row] - row_product(chain.steps, row, vector)


@lean_kernel
def _advance(
    length: float, step: FloatArray, product: FloatArray, current: FloatArray, residual: FloatArray
) -> float:
    """Move along `step`, whose image is `product`; return the largest entry of the residual."""
    largest = total = 0.0
    for row in range(unsigned(len(step))):
        current[row] += length * step[row]
        residual[row] -= length * product[row]
        largest = abs(residual[row]) if abs(residual[row]) > largest else largest
        total += residual[row]
    return largest if np.isfinite(total) else np.inf
