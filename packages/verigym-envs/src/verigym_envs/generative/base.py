"""The base class of environments that only simulate, and the ways to make one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium

from verigym_core.arguments import one_of
from verigym_core.environments.base import VeriGymEnv
from verigym_core.environments.vectorization import AnyEnv, AnyVectorEnv, WrapperMaker, vectorized
from verigym_core.storage import PathLike

if TYPE_CHECKING:
    from verigym_envs.generative.symbolic import SymbolicGenerativeEnv


class GenerativeEnv(VeriGymEnv):
    """An environment that draws steps without holding a model of them."""

    @classmethod
    def from_gymnasium(cls, env: AnyEnv | str) -> GenerativeEnv:
        """A `GenerativeEnv` that passes each call, and each attribute, on to `env` or to its id."""
        from verigym_envs.generative.wrapped import WrappedEnv, made_from_id

        return WrappedEnv(made_from_id(env))

    @classmethod
    def vec_from_gymnasium(
        cls,
        env: AnyEnv | str | Callable[[], AnyEnv],
        num_envs: int = 1,
        vectorization_mode: str | None = "sync",
        vector_kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[WrapperMaker] | None = None,
        wrapper_kwargs: Sequence[dict[str, Any] | None] | None = None,
        render_mode: str | None = None,
    ) -> AnyVectorEnv:
        """A vector of independent copies of `env`, which is left untouched.

        `env` is an environment, an id, or a function that makes one. The copies render as it does,
        unless `render_mode` is given. `make_vec` describes the other arguments.
        """
        from verigym_envs.generative.copying import independent_copies

        source = independent_copies(env) if isinstance(env, gymnasium.Env) else env
        make = partial(_wrap, cls, source, render_mode)
        return vectorized(
            make, num_envs, vectorization_mode, vector_kwargs, wrappers, wrapper_kwargs
        )

    @classmethod
    def from_prism(
        cls,
        prism_filepath: PathLike,
        constants: Mapping[str, Any] | str | None = None,
        **options: Any,
    ) -> SymbolicGenerativeEnv:
        """Simulate a PRISM program, working out only the states that episodes come near.

        Args:
            prism_filepath: The file.
            constants: Values for the constants that it leaves open, by name or as `"N=3,p=0.5"`.
            **options: Those of `SymbolicGenerativeEnv`.
        """
        from verigym_core.prism import load_program
        from verigym_envs.generative.symbolic import SymbolicGenerativeEnv

        kind = cls if issubclass(cls, SymbolicGenerativeEnv) else SymbolicGenerativeEnv
        return kind(load_program(prism_filepath, constants), **options)

    @classmethod
    def vec_from_prism(
        cls,
        prism_filepath: PathLike,
        num_envs: int = 1,
        vectorization_mode: str | None = "sync",
        vector_kwargs: dict[str, Any] | None = None,
        wrappers: Sequence[WrapperMaker] | None = None,
        wrapper_kwargs: Sequence[dict[str, Any] | None] | None = None,
        **options: Any,
    ) -> AnyVectorEnv:
        """A vector of `from_prism` environments, in any mode of `make_vec`.

        The options, `constants` among them, are those of `from_prism`.
        """
        make = partial(deepcopy, cls.from_prism(prism_filepath, **options))
        return vectorized(
            make, num_envs, vectorization_mode, vector_kwargs, wrappers, wrapper_kwargs
        )


def _wrap(kind: type[GenerativeEnv], source: Any, render_mode: str | None) -> GenerativeEnv:
    from verigym_envs.generative.wrapped import made_from_id

    env = made_from_id(source() if callable(source) else source, render_mode)
    if render_mode not in (None, env.render_mode):
        one_of("render_mode", render_mode, env.unwrapped.metadata.get("render_modes", ()))
        env.unwrapped.render_mode = render_mode
    return kind.from_gymnasium(env)
