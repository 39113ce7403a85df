"""Models written again for systems that cannot run the original, or run another spelling faster.

A port has the name of the model's file and uses the model's weights.
"""

import importlib
from pathlib import Path
from types import ModuleType


def find(family: str | None, model: str) -> ModuleType | None:
    """The port `<family>/<model>.py`, if there is one."""
    if family is None or not Path(__file__).parent.joinpath(family, model.replace(".", "/") + ".py").exists():
        return None
    return importlib.import_module(f"{__name__}.{family}.{model}")
