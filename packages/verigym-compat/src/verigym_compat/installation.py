"""The installed gym, if there is one, and the repairs that it needs beside numpy 2.

The repairs are made on import, so a process that only unpickles an environment has them too.
"""

import copyreg
from contextlib import redirect_stderr
from importlib import import_module
from io import StringIO
from types import ModuleType
from typing import Any

import numpy as np

from verigym_core.errors import MissingDependencyError

_NUMPY_1_NAMES = {"bool8": np.bool_, "float_": np.float64}
_USERS_OF_NUMPY_1_NAMES = ("gym.envs.classic_control.acrobot", "gym.utils.passive_env_checker")

gym: Any
with redirect_stderr(StringIO()):  # gym prints a notice of its own retirement.
    try:
        gym = import_module("gym")
    except ImportError as error:
        gym, _why_missing = None, error
shimmy: Any = import_module("shimmy.openai_gym_compatibility")
"""Take it from here: imported directly, it would load gym first, with the notice."""


def require_gym() -> None:
    """Raise an error that says what to install, unless gym is there."""
    if gym is None:
        raise MissingDependencyError(
            f"this needs the package gym ({_why_missing}); run `pip install gym==0.24.1` for the "
            "v21 API or `pip install gym==0.26.2` for the v26 API"
        ) from _why_missing


def gym_is_at_least(minor: int) -> bool:
    """Whether the installed gym is version `0.minor` or later."""
    return tuple(map(int, gym.__version__.split(".")[:2])) >= (0, minor)


def _restore_numpy_names() -> None:
    """Give gym's modules a numpy with the removed names, and leave the real one as it is."""
    older = ModuleType(np.__name__)
    vars(older).update(vars(np), **_NUMPY_1_NAMES)
    for name in _USERS_OF_NUMPY_1_NAMES:
        try:
            vars(import_module(name))["np"] = older
        except ImportError:  # Early versions have no checker, and some need pygame for Acrobot.
            continue


def _repair_generator_pickling() -> None:
    """The generator class of gym 0.22 to 0.25 cannot rebuild itself from what numpy 2 stores."""
    kind = getattr(gym.utils.seeding, "RandomNumberGenerator", np.random.Generator)
    if kind is not np.random.Generator:
        copyreg.pickle(kind, lambda generator: (kind, (generator.bit_generator,)))


if gym is not None:
    _restore_numpy_names()
    _repair_generator_pickling()
