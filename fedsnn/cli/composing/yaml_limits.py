"""Limits on config files, checked before OmegaConf builds them.

OmegaConf recurses into every level and copies what each alias stands for, so a file of a few lines could
otherwise end in a traceback or fill the memory.
"""

import copy
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from fedsnn.errors import DataError

MOST_LEVELS = 32
MOST_VALUES = 100_000  # with each alias counted as all that it stands for
_load = OmegaConf.load


def load_yaml(file_: Any) -> Any:
    """`OmegaConf.load`, for a path or an open file that is within the limits."""
    path = Path(getattr(file_, "name", file_) if hasattr(file_, "read") else file_)
    if not path.is_file():
        return _load(file_)
    return copy.deepcopy(_parsed(path, path.read_text(encoding="utf-8")))


@lru_cache(maxsize=512)
def _parsed(path: Path, text: str) -> Any:
    """A file with this text. A sweep has Hydra read the same files for each of its choices."""
    stream = io.StringIO(text)
    stream.name = str(path)  # for YAML's errors
    _require_within_limits(yaml.parse(stream, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), path)
    stream.seek(0)
    return _load(stream)


@contextmanager
def limited_yaml() -> Iterator[None]:
    """Have Hydra, which offers no hook for it, read its files through `load_yaml`."""
    before = OmegaConf.load
    OmegaConf.load = staticmethod(load_yaml)  # type: ignore[method-assign]
    try:
        yield
    finally:
        OmegaConf.load = staticmethod(before)  # type: ignore[method-assign]


def _require_within_limits(events: Iterator[yaml.Event], path: Path) -> None:
    values = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # the values and the levels of each finished node
    open_nodes: list[list[Any]] = [[None, 0, 0]]  # its anchor, the values before it, and the levels within it
    for event in events:
        levels = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append([event.anchor, values, 0])
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, within = open_nodes.pop()
            _, levels = anchored[anchor] = values - before, within + 1
        elif isinstance(event, yaml.AliasEvent):
            is_circular = any(node[0] == event.anchor for node in open_nodes)
            size, levels = (0, MOST_LEVELS + 1) if is_circular else anchored.get(event.anchor, (1, 0))
            values += size
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        open_nodes[-1][2] = max(open_nodes[-1][2], levels)
        if len(open_nodes) - 1 + levels > MOST_LEVELS:
            raise DataError(f"{path} is nested more deeply than the limit of {MOST_LEVELS} levels.")
        if values > MOST_VALUES:
            raise DataError(f"{path} has more than the limit of {MOST_VALUES:,} values, with its aliases.")
