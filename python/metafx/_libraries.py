"""Libraries remember whether there is a GPU. Neither a simulation nor what follows it may go by the other's answer."""

import functools
import gc
import os
import re
import sys
from typing import Any
from unittest import mock

from ._run import Run

_ASKS_ABOUT_GPU = re.compile("cuda|gpu|accelerator|bf16|fp16|tf32")
_CACHED_FUNCTION = type(functools.cache(len))


def _accelerate_states() -> list[dict[str, Any]]:
    module = sys.modules.get("accelerate.state")
    names = ("PartialState", "AcceleratorState", "GradientState") if module else ()
    return [getattr(module, name)._shared_state for name in names]


def _forget() -> None:
    for found in gc.get_objects():
        if type(found) is _CACHED_FUNCTION and _ASKS_ABOUT_GPU.search(getattr(found, "__name__", "")):
            found.cache_clear()
    for state in _accelerate_states():
        state.clear()


def install(run: Run) -> None:
    # Transformers would load and convert weights on other threads, for real.
    run.enter_context(mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"))
    for state in _accelerate_states():
        run.callback(state.update, dict(state))
    run.callback(_forget)
    _forget()
