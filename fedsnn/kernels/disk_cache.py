"""Compiled kernels on disk, each under a digest of everything that it is made from.

numba's own cache looks only at the kernel's file, so it misses a change to a helper in another file.
"""

import dis
import hashlib
import linecache
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, config
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

_SOURCES: dict[str, str] = {}  # by module, as they were when it was imported


def note_source(function: Callable[..., Any]) -> None:
    """Keep the text of a function's module. The file may be another by the time that a kernel is called."""
    if function.__module__ not in _SOURCES:
        lines = linecache.getlines(function.__code__.co_filename, function.__globals__)
        _SOURCES[function.__module__] = "".join(lines)


def folders() -> list[Path]:
    """Where kernels are looked for. A new one goes to the first that can be written to."""
    if config.CACHE_DIR:  # type: ignore[attr-defined]
        return [Path(config.CACHE_DIR, "fedsnn")]  # type: ignore[attr-defined]
    return [Path(__file__).parent / "__pycache__", Path(user_cache_dir("fedsnn", appauthor=False))]


class Ingredients:
    """The text of all the code and constants that a function reaches within its package and within fedsnn."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._packages = {"fedsnn", function.__module__.partition(".")[0]}
        self._seen: set[object] = set()
        self.text = "\n".join(self._of(function))

    def _is_ours(self, module: str | None) -> bool:
        return str(module).partition(".")[0] in self._packages

    def _of(self, value: Any) -> Iterator[str]:
        if hasattr(value, "py_func"):  # a kernel, or a part of one
            yield repr(sorted(value.targetoptions.items()))
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, FunctionType | type):
            yield f"{value.__module__}.{value.__qualname__} {getattr(value, '_fields', '')}"
            if isinstance(value, FunctionType) and self._is_ours(value.__module__):
                yield from self._of_function(value)
        elif isinstance(value, partial):
            yield from self._of((value.func, value.args, value.keywords))
        elif isinstance(value, tuple | list | dict):
            yield f"{type(value).__name__} {len(value)}"
            for each in value.items() if isinstance(value, dict) else value:
                yield from self._of(each)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
        elif isinstance(value, set | frozenset):
            yield repr(sorted(map(repr, value)))
        else:
            yield value.__name__ if isinstance(value, ModuleType) else f"{type(value).__name__} {value!s}"

    def _of_function(self, function: FunctionType) -> Iterator[str]:
        if function in self._seen:
            return
        if function.__module__ not in self._seen:
            yield _SOURCES.get(function.__module__, "")
        self._seen |= {function, function.__module__}
        yield from self._of(
            [function.__defaults__, *(cell.cell_contents for cell in function.__closure__ or ())]
        )
        yield from self._of_code(function.__code__, function.__globals__)

    def _of_code(self, code: CodeType, names: dict[str, Any]) -> Iterator[str]:
        yield f"{code.co_code.hex()} {code.co_names}"
        for constant in code.co_consts:
            yield from (
                self._of_code(constant, names) if isinstance(constant, CodeType) else self._of(constant)
            )
        value = None
        for is_global, name in _names_read(code):
            if is_global:
                value = names.get(name)
            elif isinstance(value, ModuleType) and self._is_ours(value.__name__):
                value = getattr(value, name, None)
            else:
                continue
            yield from self._of(value)


@cache
def _names_read(code: CodeType) -> list[tuple[bool, str]]:
    """The globals and the attributes that some code reads, in order, each with whether it is a global."""
    kinds = "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"
    return [
        (each.opname == kinds[0], each.argval) for each in dis.get_instructions(code) if each.opname in kinds
    ]


def describe_type(kind: Any) -> str:
    """A numba type as text. Its own name leaves out the fields of a named tuple."""
    if hasattr(kind, "field_dict"):  # a structure behind a pointer
        return f"{kind} {describe_type(tuple(kind.field_dict.values()))}"
    if hasattr(kind, "instance_class") and hasattr(kind, "fields"):
        return f"{kind.instance_class} {kind.fields} {describe_type(kind.types)}"
    if isinstance(kind, tuple) or hasattr(kind, "types"):
        return f"({', '.join(map(describe_type, kind))})"
    return str(kind)


class DiskCache(caching.NullCache):
    """One kernel's cache. With no folder to write to, the kernel is compiled in each process.

    Each version and signature has files of its own, so processes and installations can share a folder.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    @property
    def cache_path(self) -> str:
        """The first of the folders."""
        return str(folders()[0])

    @cached_property
    def _made_from(self) -> str:
        tools = sys.version, platform.machine(), numba.__version__, llvmlite.__version__, np.__version__
        return f"{tools} {Ingredients(self._kernel).text}"

    def _entry(self, folder: Path, signature: Any, codegen: Any) -> caching.IndexDataCacheFile:
        text = f"{self._made_from} {codegen.magic_tuple()} {describe_type(signature)}"
        digest = hashlib.sha256(text.encode()).hexdigest()
        return caching.IndexDataCacheFile(str(folder), f"{self._kernel.__name__}-{digest[:24]}", digest)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The kernel as it was compiled for these types, or None."""
        # Running needs only this. numba's own cache would load the whole compiler, and SciPy with it.
        rtsys.initialize(context)
        for folder in folders():
            with suppress(OSError):
                if stored := self._entry(folder, signature, context.codegen()).load("kernel"):
                    return compiler.CompileResult._rebuild(context, *stored)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store a newly compiled kernel, unless it holds addresses that only this process has."""
        if compiled.library.has_dynamic_globals:
            return
        for folder in folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                return self._entry(folder, signature, compiled.codegen).save("kernel", compiled._reduce())
