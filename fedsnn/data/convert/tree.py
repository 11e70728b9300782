"""The files of a source, whether it is a folder, an archive or a folder of archives."""

import errno
import gzip
import hashlib
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from fedsnn.data.examples import natural_order
from fedsnn.data.readers.raw import zip_members
from fedsnn.errors import DataError
from fedsnn.files import DISK_FULL, kind_of

MAX_EXPANSION = 1000  # an archive may unpack to this many times its size, plus one mebibyte
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".tar.bz2", ".tar.xz")
_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)


class Entry(NamedTuple):
    """One file of a source."""

    relative: str  # its place in the source, with forward slashes
    path: str  # where it can be read
    name: str  # what error messages call it

    @property
    def parts(self) -> list[str]:
        """Its folders, and then its name."""
        return self.relative.split("/")

    @property
    def folder(self) -> str:
        """The place of its folder in the source."""
        return self.relative.rpartition("/")[0]


def signature(source: Path) -> str:
    """A digest that changes when any file of the source does. No file is read for it."""
    digest = hashlib.sha256(os.fsencode(source.resolve()))
    for entry in walk(source):
        # The change time catches an edit that keeps the size and puts the modification time back.
        status = os.stat(entry.path)  # noqa: PTH116 (a Path for each file would double the time)
        digest.update(
            ascii((entry.relative, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
        )
    return digest.hexdigest()


class Tree:
    """A source's files. Those inside archives are unpacked into `scratch`."""

    def __init__(self, source: Path, scratch: Path, held: ExitStack) -> None:
        self.source = source
        self.held = held  # closes what a conversion keeps open, once the store is written
        self.passed_over: list[str] = []  # the files that the last search saw and did not want
        self._scratch = scratch
        self._folders: dict[tuple[str, ...], Path] = {}
        self._unpacked = 0

    def scratch_file(self) -> IO[bytes]:
        """A new file without a name, which goes when the conversion ends."""
        return self.held.enter_context(tempfile.TemporaryFile(dir=self._scratch))

    def find(self, pattern: str, wanted: str) -> list[Entry]:
        """The files that `search` gives, of which there must be some. `wanted` describes them."""
        if not (found := self.search(pattern)):
            raise DataError(f"{self.source} holds no {wanted}. Check data.source.")
        return found

    def search(self, pattern: str, enough: Callable[[list[Entry]], bool] = bool) -> list[Entry]:
        """The files whose place ends in `pattern`, in any letter case.

        Archives are opened only where the files beside them are not `enough`, or a download that was kept
        would double the data.
        """
        matcher = re.compile(f"(?:^|/)(?:{pattern})$", re.IGNORECASE)
        self.passed_over = []
        found = self._search(list(walk(self.source)), matcher, enough, depth=2)
        return sorted(found, key=lambda entry: natural_order(entry.relative))

    def _search(
        self,
        entries: list[Entry],
        matcher: re.Pattern[str],
        enough: Callable[[list[Entry]], bool],
        depth: int,
    ) -> list[Entry]:
        found = [entry for entry in entries if matcher.search(entry.relative)]
        unpack = depth > 0 and not enough(found)
        for entry in entries:
            if unpack and _is_archive(entry.relative):
                found += self._search(self._unpack(entry, matcher), matcher, enough, depth - 1)
            elif not matcher.search(entry.relative):
                self.passed_over.append(entry.name)
        return found

    def _place_for(self, archive: Entry, parts: list[str]) -> Path:
        """Where to unpack a file. Folders are numbered, so no name in an archive can lead out of `scratch`.

        A plain name is kept, since the files of a WFDB record find each other by theirs.
        """
        self._unpacked += 1
        if (key := (archive.path, *parts[:-1])) not in self._folders:
            self._folders[key] = self._scratch / f"folder {self._unpacked}"
            self._folders[key].mkdir()
        target = self._folders[key] / parts[-1]
        is_plain = re.fullmatch(r"\w[\w.-]{0,99}", parts[-1], re.ASCII) and not target.exists()
        return target if is_plain else self._scratch / str(self._unpacked)

    def _unpack(self, archive: Entry, matcher: re.Pattern[str]) -> list[Entry]:
        allowance = Path(archive.path).stat().st_size * MAX_EXPANSION + (1 << 20)
        *above, stem = re.sub(r"\.(zip|gz|tgz|tar(\.\w+)?)$", "", archive.relative, flags=re.I).split("/")
        unpacked_files: list[tuple[list[str], str, str]] = []
        try:
            for member, size, open_member in _members(archive):
                parts = [part for part in re.split(r"[/\\]", member) if part not in ("", ".")]
                name = f"{archive.name}/{'/'.join(parts)}"
                if not parts or any(map(_is_clutter, parts)):
                    continue
                if not (matcher.search("/".join([*above, stem, *parts])) or _is_archive(member)):
                    self.passed_over.append(name)
                    continue
                allowance -= size
                if allowance < 0 or size > shutil.disk_usage(self._scratch).free:
                    raise DataError(f"{archive.name} unpacks to too much: unpack it yourself.")
                target = self._place_for(archive, parts)
                with open_member() as packed, target.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                unpacked_files.append((parts, str(target), name))
        except DataError:
            raise
        except (*_ARCHIVE_ERRORS, RuntimeError, ValueError) as error:
            if getattr(error, "errno", None) in (*DISK_FULL, errno.EACCES):
                raise
            cause = str(error).partition("\n")[0].rstrip(":")
            raise DataError(f"{archive.name} is not a whole archive ({cause}). Fetch it again.") from error
        # Train.zip stands for the folder Train, whether or not it holds one of that name. That folder is
        # one level among others only if a manifest or another folder lies beside it.
        beside = [parts for parts, _, _ in unpacked_files if parts[0].lower() != stem.lower()]
        has_siblings = any(len(parts) > 1 or parts[0].lower().endswith((".csv", ".tsv")) for parts in beside)
        entries = []
        for parts, path, name in unpacked_files:
            repeats = parts[0].lower() == stem.lower() and not has_siblings
            entries.append(Entry("/".join([*above, *([] if repeats else [stem]), *parts]), path, name))
        return entries


def _members(archive: Entry) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    """The name, the size and an opener of each regular file."""
    if archive.relative.lower().endswith(".zip"):
        with zipfile.ZipFile(archive.path) as zipped:
            for info in zip_members(zipped):
                yield info.filename, info.file_size, partial(zipped.open, info)
        return
    if re.search(r"(?<!\.tar)\.gz$", archive.relative, re.IGNORECASE):
        yield archive.parts[-1][:-3], Path(archive.path).stat().st_size, partial(gzip.open, archive.path)
        return
    with tarfile.open(archive.path) as tar:
        for member in tar:
            if member.isfile():
                yield member.name, member.size, partial(tar.extractfile, member)
            elif not member.isdir():
                raise tarfile.ReadError(f"{member.name} is a link or a device")
        # tarfile takes a cut or a damaged header for the end, and stops short of gzip's checksum.
        tar.fileobj.seek(tar.offset)
        blocks = iter(partial(tar.fileobj.read, 1 << 16), b"")
        if not next(blocks, b"").startswith(bytes(tarfile.BLOCKSIZE)) or any(map(any, blocks)):
            raise tarfile.ReadError("it has no proper end")


def walk(source: Path) -> Iterator[Entry]:
    """The files of a source, without hidden ones and without the folders of our own runs and sweeps."""
    if source.is_dir():
        yield from _walk_folder(str(source), f"{source.resolve().name}/", ())
    elif source.is_file():
        yield Entry(source.name, str(source), str(source))
    else:
        raise DataError(f"data.source={source} does not exist: give the path of a file, folder or archive.")


def _walk_folder(folder: str, prefix: str, above: tuple[Path, ...]) -> Iterator[Entry]:
    real = Path(folder).resolve()
    if real in above:
        raise DataError(f"{folder} links to a folder that holds it: remove the link.")
    if above and kind_of(real):
        return
    with os.scandir(folder) as listing:
        children = sorted(listing, key=lambda child: child.name)
    for child in children:
        if _is_clutter(child.name):
            continue
        if child.is_dir():
            yield from _walk_folder(child.path, f"{prefix}{child.name}/", (*above, real))
        elif child.is_file():
            yield Entry(prefix + child.name, child.path, child.path)
        elif child.is_symlink():
            raise DataError(f"{child.path} is a broken link: repair or remove it.")


def _is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVES)


def _is_clutter(name: str) -> bool:
    """Hidden files, what macOS adds, and our own prepared files, for a source that holds `data.root`."""
    return name.startswith(".") or name == "__MACOSX" or name.endswith(".fedsnn.h5")
