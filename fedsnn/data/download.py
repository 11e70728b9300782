"""Fetching a named data set, with checksums, retries and a progress bar."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from fedsnn.errors import DataError

log = logging.getLogger("fedsnn")

RETRIES = 2
TIMEOUT_SECONDS = 30


class Download(NamedTuple):
    file: str
    url: str
    md5: str | None


def fetch(downloads: Sequence[Download], folder: Path, homepage: str) -> Path:
    """Bring the files into `folder`, unless they are there with the right checksums, and return it."""
    import pooch

    folder.mkdir(parents=True, exist_ok=True)
    fetcher = pooch.create(
        path=folder,
        base_url="",
        registry={download.file: download.md5 and f"md5:{download.md5}" for download in downloads},
        urls={download.file: download.url for download in downloads},
        retry_if_failed=RETRIES,
    )
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    with FileLock(folder / ".lock"):
        for download in downloads:
            try:
                fetcher.fetch(download.file, downloader=downloader)
            except (OSError, ValueError) as error:  # requests' errors are OSErrors
                cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
                files = ", ".join(download.file for download in downloads)
                raise DataError(
                    f"Cannot download {download.url} ({cause}).\n"
                    f"Get {files} from {homepage}, put them in a folder and pass it as data.source=FOLDER."
                ) from error
    return folder
