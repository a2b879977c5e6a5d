"""Fetching a publisher's file: with progress, checked, and never left half-written."""

import sys
import zipfile
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from earmark.errors import EarmarkError
from earmark.system.files import record_in_cache


def download(url: str, path: Path, checksum: str | None) -> Path:
    """Save `url` as `path` unless it is there. `checksum` is like "md5:..." or "sha256:..."."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(),
        headers={"User-Agent": f"earmark/{metadata.version('earmark')}"},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        try:
            if is_new := not path.exists():
                print(f"Downloading {url}", file=sys.stderr)
            pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
        except ValueError as error:
            raise EarmarkError(f"The download of {url} does not match its checksum.") from error
        except OSError as error:
            raise EarmarkError(f"Couldn't download {url} ({_reason(error)}).") from error
        if is_new:
            record_in_cache(path)
    return path


def _reason(error: OSError) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"HTTP {response.status_code} {response.reason or ''}".strip()
    return error.strerror or type(error).__name__


def unpack(archive: Path, folder: Path) -> None:
    """Unzip into `folder`, where `zipfile` keeps every entry and makes no links."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder)
    except zipfile.BadZipFile as error:
        archive.unlink()
        raise EarmarkError(
            f"{archive.name} was damaged ({error}). Run again to fetch it anew."
        ) from error
