"""Typed, checked settings, and their plain form for YAML, JSON and the wire."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import fedsnn
from fedsnn.errors import UsageError
from fedsnn.names import resolve


@dataclass(frozen=True)
class Range:
    """Bounds for a number, as in `Annotated[float, Range(above=0, at_most=1)]`."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def admits(self, value: float) -> bool:
        """Whether a number lies within the bounds."""
        return (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        bounds = [(name, bound) for name, bound in vars(self).items() if bound is not None]
        return " and ".join(f"{name.replace('_', ' ')} {bound:g}" for name, bound in bounds)


Count = Annotated[int, Range(at_least=0)]
PositiveCount = Annotated[int, Range(at_least=1)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Share = Annotated[float, Range(at_least=0, at_most=1)]
Decay = Annotated[float, Range(at_least=0, below=1)]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass whose fields are converted to their annotated types and checked when it is made.

    Floats must be finite, lists become tuples, paths become text, and "1/8" is a number.
    """

    section: ClassVar[str] = ""  # the config group, which error messages put before each key

    def __post_init__(self) -> None:
        for name, hint in _hints(type(self)).items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, _convert(value, hint))
            except _Mismatch:
                message = f"{self.key(name)}={value} is not valid: set it to {_describe(hint)}."
                raise UsageError(message) from None
        self.check()

    def check(self) -> None:
        """Raise `UsageError` for values that are valid alone and not together."""

    @classmethod
    def key(cls, name: str) -> str:
        """The full key of a field, as the user would type it."""
        return f"{cls.section}.{name}" if cls.section else name


SettingsT = TypeVar("SettingsT", bound=Settings)


def to_plain(value: Any) -> Any:
    """Settings as dicts, lists, text and finite numbers, with each class named under `_target_`."""
    if isinstance(value, Settings):
        fields = {name: to_plain(getattr(value, name)) for name in _hints(type(value))}
        return {"_target_": target_name(type(value)), **fields}
    if isinstance(value, Mapping):
        return {name: to_plain(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if isinstance(value, Fraction):
        return float(value) if Fraction(str(float(value))) == value else str(value)
    return "inf" if isinstance(value, float) and value == math.inf else value


def from_plain(plain: Mapping[str, Any], base: type[SettingsT]) -> SettingsT:
    """The inverse of `to_plain`. `_target_` must name `base` or a subclass, so nothing else is called."""
    fields = dict(plain)
    target = fields.pop("_target_", None)
    kind = base if target is None else resolve(str(target), base.key("_target_"))
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UsageError(f"{base.key('_target_')}={target} must be a subclass of fedsnn.{base.__name__}.")
    known = _hints(kind)
    for name in fields.keys() - known.keys():
        close = difflib.get_close_matches(name, known, n=1)
        cure = f"Did you mean {kind.key(close[0])}?" if close else f"It has: {', '.join(known) or 'none'}."
        raise UsageError(f"{kind.key(name)} is not a key of {kind.__name__}. {cure}")
    try:
        return kind(**fields)
    except TypeError as error:  # a missing field, or an abstract class
        raise UsageError(f"{base.section or 'config'}: {error}.") from error


def target_name(kind: type) -> str:
    """The import path of a class. Ours go by their public names, which stay when files move."""
    ours = kind.__module__.startswith("fedsnn.") and kind.__name__ in fedsnn.__all__
    return f"fedsnn.{kind.__name__}" if ours else f"{kind.__module__}.{kind.__qualname__}"


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one, with keys such as "rule.lr"."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Nested dicts from keys such as "rule.lr"."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        functools.reduce(lambda inner, group: inner.setdefault(group, {}), groups, nested)[name] = value
    return nested


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    """A clause for each key in which two flat configs differ."""
    return [
        f"{key} is {theirs.get(key)}, not {ours.get(key)}"
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    ]


class _Mismatch(Exception):
    """A value does not have the type of its field."""


def _read_hints(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


_hints: Callable[[Any], dict[str, Any]] = functools.cache(_read_hints)


def _convert(value: Any, hint: Any) -> Any:
    if type(value) is hint and hint is not float:  # a float may be infinite
        return value
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        value = value.tolist()
    if origin is Annotated:
        value = _convert(value, arguments[0])
        if all(bounds.admits(value) for bounds in arguments[1:] if isinstance(bounds, Range)):
            return value
    elif origin in (typing.Union, types.UnionType):
        if type(value) in arguments and not isinstance(value, float):
            return value
        for option in arguments:
            try:
                return _convert(value, option)
            except _Mismatch:
                continue
    elif origin is Literal:
        for choice in arguments:
            if str(choice) == str(value):
                return choice
    elif origin is tuple:
        if isinstance(value, list | tuple | range):
            hints = [arguments[0]] * len(value) if arguments[-1] is Ellipsis else arguments
            if len(hints) == len(value):
                return tuple(_convert(item, kind) for item, kind in zip(value, hints, strict=True))
    elif hint in (int, float, Fraction):
        return _number(value, hint)
    elif hint is str:
        if isinstance(value, str | os.PathLike | numbers.Real) and not isinstance(value, bool):
            return str(value)
    elif hint is type(None):
        if value is None or (isinstance(value, str) and value.lower() == "none"):
            return None
    elif hint is Any or isinstance(value, origin or hint):
        return value
    elif isinstance(value, Mapping) and isinstance(hint, type) and issubclass(hint, Settings):
        return from_plain(value, hint)
    raise _Mismatch


def _number(value: Any, kind: type) -> Any:
    try:
        # Through text, so that 0.29 is 29/100. Float syntax goes first: it bounds "1e999999999".
        text = str(value)
        exact = Fraction(text if "/" in text or text.isdigit() else str(float(text)))
        if kind is not int or exact.denominator == 1:
            return kind(exact)
    except (ValueError, ZeroDivisionError, OverflowError):
        pass
    raise _Mismatch


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return f"{_describe(arguments[0])} that is {arguments[1]}"
    if origin in (typing.Union, types.UnionType):
        return ", or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin is tuple:
        length = "" if arguments[-1] is Ellipsis else f" of {len(arguments)}"
        return f"a list{length}, each {_describe(arguments[0])}"
    names = {int: "a whole number", float: "a finite number", Fraction: "a number or fraction"}
    names |= {str: "text", bool: "true or false", type(None): "null"}
    return names.get(hint, f"a {getattr(hint, '__name__', hint)}")
