"""The names of classes and owners, which people spell in more than one way."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_INVISIBLE = re.compile("[\u200b\u2060\ufeff\u00ad]")


def canonical(name: str) -> str:
    """The name with its accents composed in one way, as macOS and other systems differ in that."""
    return unicodedata.normalize("NFC", name)


def name_key(name: str) -> str:
    """What two names share if they differ only in capitals, in spaces, or in how Unicode writes a letter."""
    return _plain(name).casefold()


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """The spelling to use for each name that has several. A name with only one keeps it."""
    spellings = defaultdict(set)
    for name in names:
        spellings[name_key(name)].add(name)
    return {name: min(map(_tidy, alike)) for alike in spellings.values() if len(alike) > 1 for name in alike}


def matching(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one stands for. The same spelling comes first: ECG has classes a and A."""
    alike = [other for other in known if name_key(other) == name_key(name)]

    def distance(other: str) -> tuple[bool, bool, str]:
        return canonical(other) != canonical(name), _plain(other) != _plain(name), other

    return min(alike, key=distance, default=None)


def matching_class(name: str, known: Iterable[str]) -> str | None:
    """As `matching`, but a single letter keeps its case, since the beats a and A may be in different data."""
    match = matching(name, known)
    return None if match and len(_plain(name)) == 1 and _plain(name) != _plain(match) else match


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", _tidy(name))


def _tidy(name: str) -> str:
    return " ".join(_INVISIBLE.sub("", canonical(name)).split())
