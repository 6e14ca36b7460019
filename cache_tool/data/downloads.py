"""``data fetch``: resumable, verified downloads, unpacked into class folders."""

import gzip
import hashlib
import http.client
import re
import shutil
import ssl
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from pathlib import Path
from typing import Unpack

from cache_tool import progress
from cache_tool.artifacts.workspace import Workspace
from cache_tool.data.catalogue import BY_HAND, FETCHABLE, SHAPE_STIMULI, Archive
from cache_tool.data.config import DataOptions, make_entry
from cache_tool.data.registry import add_data
from cache_tool.errors import CachetoolError, InputError, one_of
from cache_tool.public import public, refuse_options
from cache_tool.system.files import require_disk
from cache_tool.tables import Record

_SIGNATURES = (b"\x1f\x8b", b"PK")  # How gzip and zip files begin.
_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


@public
def fetch_data(workspace: Workspace, name: str, *, replace: bool = False, **settings: Unpack[DataOptions]) -> Record:
    """Download a known dataset into the workspace, and add it.

    Args:
        name: One of animals, imagenette, cifar10, cifar100, fashion-mnist and dtd. shape-stimuli has the images and
            trials of ``shape``, and is not added as a dataset.
        replace: Points an existing name at the download.

    Returns:
        The same as ``add_data``, or for shape-stimuli its ``path``.

    Example:
        >>> found = cache_tool.fetch_data(workspace, "imagenette", preset="small")  # doctest: +SKIP
    """
    if name in BY_HAND:
        raise InputError(BY_HAND[name])
    one_of("The dataset", name, list(FETCHABLE))
    if name == SHAPE_STIMULI:
        refuse_options({**settings, "replace": replace}, f"cannot apply: {name} is not added as a dataset")
    folder = workspace.path / "downloads" / name
    make_entry(folder, {key: value for key, value in settings.items() if value is not None})  # Refuse early.
    unpack_download(workspace, name)
    if name == SHAPE_STIMULI:
        return Record(name=name, path=str(folder))
    return add_data(workspace, name, folder, replace=replace, **settings)


def unpack_download(workspace: Workspace, name: str) -> Path:
    """The folder of a known download, which is fetched if it is not there."""
    folder = workspace.path / "downloads" / name
    with workspace.lock(f"fetch-{name}", f"the download of {name}"):
        if not folder.exists():
            from cache_tool.data.converting import CONVERTERS

            work = folder.with_name(f".{name}")
            work.mkdir(parents=True, exist_ok=True)
            files = [download(archive, work) for archive in FETCHABLE[name]]
            unpacked = work / "unpacked"
            shutil.rmtree(unpacked, ignore_errors=True)
            unpacked.mkdir()
            progress.listener.note(f"Unpacking {name}")
            for file in files:
                unpack(file, unpacked)
            (CONVERTERS[name](unpacked) if name in CONVERTERS else unpacked).rename(folder)
            shutil.rmtree(work)
    return folder


def download(archive: Archive, folder: Path) -> Path:
    file = folder / archive.url.rpartition("/")[2]
    if file.exists():
        return file
    part = file.with_name(f"{file.name}.part")
    try:
        ended = _receive(archive.url, part)
        with part.open("rb") as content:
            sound = not archive.md5 or hashlib.file_digest(content, "md5").hexdigest() == archive.md5
        sound = sound and archive.size in (0, part.stat().st_size)
        if not sound and not ended:
            raise ConnectionError("the file is not complete")
    except (urllib.error.URLError, http.client.HTTPException, ssl.SSLError, ConnectionError, TimeoutError) as error:
        raise CachetoolError(
            f"The download of {archive.url} stopped: {error}. Repeat the command to resume it."
        ) from None
    if not sound:
        part.unlink()
        raise CachetoolError(
            f"{archive.url} is not the expected file, and was deleted. Repeat the command to try again."
        )
    return part.rename(file)


def _receive(url: str, part: Path) -> bool:
    """Add to a partial file. Returns whether the server has said that the file ends there."""
    have = part.stat().st_size if part.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # Nothing is left to get.
            return True
        raise
    with response:
        start = have if response.status == http.HTTPStatus.PARTIAL_CONTENT else 0
        total = None if response.length is None else start + response.length
        block = response.read(64)
        is_page = response.headers.get_content_type() == "text/html" or _PAGE.match(block)
        if is_page if start else not block.startswith(_SIGNATURES):
            raise ConnectionError("the answer is no archive, and may be a page that asks you to log in")
        require_disk(part.parent, 2 * (total or 0) - have, f"{url}, with its unpacked files,")
        part.touch()
        # A server that starts again writes over the old bytes, so that another cut loses none of them.
        with part.open("r+b") as file, progress.listener.track(f"Downloading {url}", total or 0, start) as advance:
            file.seek(start)
            while block:
                advance(file.write(block))
                block = response.read1(1 << 20)
            if total and file.tell() < total:
                raise ConnectionError("the server closed the connection early")
            if total:
                file.truncate()
    return total is not None


def unpack(file: Path, folder: Path) -> None:
    """Members cannot leave the folder: tar's data filter refuses them, and zipfile drops their ``..``."""
    try:
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as archive:
                archive.extractall(folder)
        elif file.name.endswith((".tgz", ".tar.gz")):
            with tarfile.open(file) as tar:
                tar.extractall(folder, filter="data")
        else:
            shutil.copy(file, folder)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        file.unlink()
        raise CachetoolError(f"{file.name} cannot be unpacked, and was deleted: {error}. Repeat the command.") from None
