"""The configuration's ``tensorboard``, ``csv_monitor`` and ``wandb``. Only rank 0 writes."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any, SupportsFloat

from muster.native.config import Config
from muster.native.library import Error
from muster.native.monitor import LogFiles


class Monitor:
    def __init__(self, config: Config, speaks: bool) -> None:
        settings = config.settings
        self.enabled = settings.logs_to_files or settings.wandb_arguments is not None
        self._files = LogFiles(config) if speaks and settings.logs_to_files else None
        self._wandb = _start_wandb(settings.wandb_arguments) if speaks else None
        self._has_warned = False

    def write_events(self, event_list: Iterable[tuple[str, SupportsFloat, int]]) -> None:
        """Each is a tag, a value and a step."""
        for tag, value, step in event_list:
            if self._wandb:
                self._wandb.log({tag: value}, step=step)
            if self._files:
                self._write(self._files, tag, float(value), int(step))

    def _write(self, files: LogFiles, tag: str, value: float, step: int) -> None:
        try:
            files.write(tag, value, step)
        except Error as error:
            # A full disk is no reason to lose the run, or to flood its log.
            if not self._has_warned:
                print(f"muster: warning: {error}; going on without such points", file=sys.stderr)
            self._has_warned = True


def _start_wandb(arguments: dict[str, Any] | None) -> Any:
    if arguments is None:
        return None
    try:
        wandb = importlib.import_module("wandb")
    except ImportError as error:
        raise Error(f"wandb.enabled is true, but {error}; install it, or turn that off") from None
    # A client such as Trainer may have started a run of its own.
    if wandb.run is None:
        wandb.init(**arguments)
    return wandb
