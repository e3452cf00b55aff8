"""The two ids that Gymnasium reserves for old environments."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import gymnasium

V21_ID = "GymV21Environment-v0"
V26_ID = "GymV26Environment-v0"
_CLASSES = {V21_ID: "GymV21CompatibilityV0", V26_ID: "GymV26CompatibilityV0"}


def claim_ids() -> None:
    """Point the ids at our classes, now and after shimmy's import has pointed them at its own.

    Importing shimmy here would settle the order too, but it loads gym, which is slow.
    """
    _register()
    if "shimmy" not in sys.modules:
        sys.meta_path.insert(0, _AfterShimmy())


def _register() -> None:
    for env_id, name in _CLASSES.items():
        gymnasium.registry.pop(env_id, None)
        gymnasium.register(
            env_id,
            entry_point=f"verigym_compat.shims:{name}",
            order_enforce=False,  # The environments see to both themselves.
            disable_env_checker=True,
        )


class _AfterShimmy:
    """A finder that lets the usual ones load shimmy, and registers the ids again afterwards.

    wrapt has such hooks, but loading it would take longer than all the rest of our import.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "shimmy":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register()

            loader.exec_module = execute_and_register
        return spec
