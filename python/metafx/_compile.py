"""Under a simulation `torch.compile` runs its code eagerly, and the report says so."""

from typing import Any

from torch._dynamo import eval_frame

from ._run import Run


def install(run: Run) -> None:
    # As the stance "force_eager" does, which would not tell whether anything asked to be compiled.
    @run.replaces(eval_frame, "_callback_from_stance")
    def stay_eager(original: object, callback: Any) -> None:
        if callback:
            run.core.ignore_compile()
