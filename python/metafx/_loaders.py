"""Data loaders run for real, so that samplers, transforms and workers do what they always do."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from torch.utils.data import DataLoader, dataloader

from ._run import Run


def install(run: Run) -> None:
    # Workers are forked in here, and so stay paused.
    @run.replaces(DataLoader, "__iter__")
    def iterate(original: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        with run.paused(), mock.patch.object(loader, "pin_memory", False):
            return original(loader)

    @run.replaces(dataloader._BaseDataLoaderIter, "__next__")
    def fetch(original: Callable[..., Any], iterator: object) -> Any:
        with run.paused():
            return original(iterator)
