"""The FLOPs, memory and time of a PyTorch job, without running it."""

from . import _torch_check as _torch_check  # isort: skip
from ._built_for import VERSION as __version__
from ._core import BudgetError, Error
from ._costs import register_cost
from ._options import Options
from ._plan import Plan, plan
from ._profile import profile
from ._report import Report
from ._search import Search, search
from ._simulate import Simulation, simulate
from ._what_if import WhatIf, advise, limits, what_if

__all__ = [
    "BudgetError",
    "Error",
    "Options",
    "Plan",
    "Report",
    "Search",
    "Simulation",
    "WhatIf",
    "__version__",
    "advise",
    "limits",
    "plan",
    "profile",
    "register_cost",
    "search",
    "simulate",
    "what_if",
]
