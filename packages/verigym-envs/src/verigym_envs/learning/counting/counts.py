"""Counts that users keep: they can be saved, merged, resumed and turned into a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import TYPE_CHECKING

from verigym_core.bindings.states import Functions
from verigym_core.errors import ArgumentError
from verigym_core.storage import PathLike, load_arrays, prefixed, save_arrays, section
from verigym_envs.learning.abstraction.scheme import Abstraction
from verigym_envs.learning.arguments import Range
from verigym_envs.learning.counting.tally import Tally
from verigym_envs.learning.statistics.guarantee import Guarantee

if TYPE_CHECKING:
    from verigym_envs.learning.learned import LearnedEnv

_FORMAT = ("counts", 1)


@dataclass(frozen=True, eq=False, repr=False)
class Counts:
    """All that sampling leaves behind.

    Attributes:
        abstraction: How steps were counted.
        tally: The counts themselves.
        origins: Where they come from, such as `"seed 0"`, and how many chunks of each are used up.
        declared_rewards: The environment's own `reward_range`.
        guarantee: The settings of their last model, which the next one inherits.
    """

    abstraction: Abstraction
    tally: Tally
    origins: Mapping[str, int]
    declared_rewards: Range | None = None
    guarantee: Guarantee = field(default_factory=Guarantee)

    @property
    def steps(self) -> int:
        """How many steps were counted."""
        return self.tally.nr_steps

    @property
    def is_recorded(self) -> bool:
        """Whether all steps come from `learn_from_data`."""
        return all(origin.startswith("data ") for origin in self.origins)

    def refuse_chain(self, verb: str) -> None:
        """Raise if these counts are a chain, to which only the very same policy might add.

        Even the same object may have been trained since.
        """
        if self.abstraction.actions.is_agent:
            raise ArgumentError(
                f"the chain of a policy cannot be {verb}, since its counts do not show whether the "
                "other steps are those of the same policy; learn it in one call, with more steps="
            )

    def merge(self, *others: Counts) -> Counts:
        """These counts and the others together; none of them changes.

        Of their settings, the highest confidence and the weakest assumptions carry over.

        Raises:
            ArgumentError: Their abstractions differ, or some share a seed and thus their samples,
                or some are the chain of a policy.
        """
        tally, origins = Tally.empty(self.abstraction), dict[str, int]()
        for counts in (self, *others):
            if not isinstance(counts, Counts):
                raise ArgumentError(f"only counts can be merged, got {type(counts).__name__}")
            if not self.abstraction.equals(counts.abstraction):
                raise ArgumentError(
                    "these counts have different cells, labels or actions; to share them, pass "
                    "abstraction=first.get_abstraction_map() when learning the others"
                )
            if others and not counts.is_recorded:
                counts.refuse_chain("merged")
            if shared := sorted(origins.keys() & counts.origins.keys()):
                raise ArgumentError(
                    f"both counts come from {shared[0]}, so the same samples would count twice"
                )
            tally.absorb(counts.tally)
            origins.update(counts.origins)
        guarantee = Guarantee.most_careful([counts.guarantee for counts in (self, *others)])
        return Counts(self.abstraction, tally, origins, self.declared_rewards, guarantee)

    def to_env(
        self,
        *,
        confidence: float | None = None,
        min_probability: float | None = None,
        reward_range: Range | None = None,
    ) -> LearnedEnv:
        """The learned model of these counts. The settings of `learn` stay, unless given anew."""
        from verigym_envs.learning.learned import LearnedEnv

        guarantee = self.guarantee.amended(confidence, min_probability, reward_range)
        return LearnedEnv.from_counts(self, guarantee)

    def save(self, path: PathLike) -> None:
        """Store these counts in an `.npz` file, which `load_counts` reads."""
        confidence, least, rewards = astuple(self.guarantee)
        arrays = {
            **prefixed("abstraction", self.abstraction.to_arrays()),
            **prefixed("tally", self.tally.to_arrays()),
            "origins": list(self.origins),
            "chunks": list(self.origins.values()),
            "declared_rewards": self.declared_rewards or (),
            "guarantee": [confidence, least or 0.0, *(rewards or ())],
        }
        save_arrays(path, *_FORMAT, arrays)

    def __repr__(self) -> str:
        origins = ", ".join(self.origins) or "nowhere"
        return f"<Counts: {self.steps:,} steps in {len(self.tally.places):,} cells, from {origins}>"


def load_counts(path: PathLike, functions: Functions | None = None) -> Counts:
    """Read counts that `Counts.save` stored.

    Args:
        path: The `.npz` file.
        functions: Your own functions that the counts were made with: each label's under its name,
            and the feature function under `"features"`.
    """
    with load_arrays(path, *_FORMAT) as arrays:
        abstraction = Abstraction.from_arrays(section("abstraction", arrays), functions or {})
        guarantee = Guarantee()
        if "guarantee" in arrays:  # Early files lack it.
            confidence, least, *rewards = arrays["guarantee"].tolist()
            guarantee = guarantee.amended(confidence, least, tuple(rewards) or None)
        return Counts(
            abstraction,
            Tally.from_arrays(section("tally", arrays), abstraction),
            dict(zip(arrays["origins"].tolist(), arrays["chunks"].tolist(), strict=True)),
            tuple(arrays["declared_rewards"].tolist()) or None,
            guarantee,
        )
