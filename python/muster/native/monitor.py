"""The monitors that write files: src/engine/monitor.h."""

from ctypes import c_char_p, c_double, c_int64, c_void_p

from muster.native.config import Config
from muster.native.library import OUT, Fallible, Function, create, encode

_open = Fallible("muster_monitor_open", c_void_p, OUT)
_free = Function("muster_monitor_free", None, c_void_p)
_write = Fallible("muster_monitor_write", c_void_p, c_char_p, c_double, c_int64)


class LogFiles:
    def __init__(self, config: Config) -> None:
        self._handle = create(self, _open, _free, config.handle)

    def write(self, tag: str, value: float, step: int) -> None:
        _write(self._handle, encode(tag), value, step)
