"""Evaluates a CEL selector once for all the devices that agree in what it reads."""

import re
from functools import lru_cache
from time import thread_time

from moorage.model.dra import Device

_LONGEST = 10 * 1024  # Kubernetes' limit
_MOST_CACHED = 200_000
# The library cannot count an expression's cost, so it is timed. An expression is refused once it has
# taken `_LEAST_BUDGET` seconds in all, and `_SLOW` for each run. A usual one takes a tenth of that.
_SLOW, _LEAST_BUDGET = 400e-6, 1.0
_NO_LIBRARY = "selectors need the package cel-expr-python, which exists for Linux and Apple silicon only"
_WORD = r"""\s*(?:\[\??\s*(?:'([^'\\]*)'|"([^"\\]*)")\s*\]|\.\??\s*(\w+)\b(?!\s*\())"""
_READ = re.compile(
    rf"\bdevice\b(?:\.(?:driver|allowMultipleAllocations|(attributes|capacity){_WORD}{_WORD}))?"
)


class Selector:
    """`verdict` is whether a device matches or, as text, why the expression fails on it."""

    def __init__(self, expression: str) -> None:
        self._verdicts: dict[object, bool | str] = {}
        self._reads = _names_read(expression)
        self._runs, self._spent = 0, 0.0
        self._error = "it is longer than 10 KiB" if len(expression) > _LONGEST else ""
        try:
            from moorage.engine.devices.dra.cel import Program  # only a cluster with claims loads the library

            self._program = None if self._error else Program(expression)
        except ImportError as error:
            self._program, self._error = None, f"{_NO_LIBRARY} ({error})"
        except ValueError as error:
            self._program, self._error = None, str(error)

    def verdict(self, driver: str, device: Device) -> bool | str:
        attributes, capacity = device.attributes, device.capacity
        names, amounts = self._reads or (attributes, capacity)
        key: list[object] = [driver, device.shareable, None if self._reads else (*attributes, *capacity)]
        for name in names:
            value = attributes.get(name)
            key += value, type(value)  # True equals 1
        key += map(capacity.get, amounts)
        found = self._verdicts.get(frozen := tuple(key))
        if found is None:
            if len(self._verdicts) >= _MOST_CACHED:
                self._verdicts.clear()
            found = self._verdicts[frozen] = self._run(driver, device)
        return found

    def _run(self, driver: str, device: Device) -> bool | str:
        if self._program is None:
            return self._error
        if self._spent > max(_LEAST_BUDGET, self._runs * _SLOW):
            return "it costs too much to evaluate"
        began = thread_time()
        try:
            return self._program.run(driver, device)
        except ValueError as error:
            return str(error)
        finally:
            self._runs += 1
            self._spent += thread_time() - began


@lru_cache(maxsize=1024)
def selector_for(expression: str) -> Selector:
    return Selector(expression)


def _names_read(expression: str) -> tuple[list[str], list[str]] | None:
    """Return the attributes and the capacities that the expression reads, or None if it may read any."""
    names: dict[str, list[str]] = {"attributes": [], "capacity": []}
    for read in _READ.finditer(expression):
        if read[0] == "device":
            return None
        if read[1]:
            names[read[1]].append("/".join(word for word in read.groups()[1:] if word is not None))
    return names["attributes"], names["capacity"]
