import gzip
import hashlib
import io
import pickle
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cache_tool
from cache_tool import CachetoolError
from cache_tool.data.catalogue import FETCHABLE, Archive
from cache_tool.system.files import fingerprint


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.files[self.path[1:]]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.server.ranges else 0
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        if self.server.lengths:
            self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : self.server.cut])

    def log_message(self, *given):
        pass


@pytest.fixture
def server(monkeypatch):
    """A server on loopback. Every dataset is pointed at it, so that no test can reach further."""
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.starts, httpd.cut, httpd.ranges, httpd.lengths = [], None, True, True
        for name in list(FETCHABLE):
            monkeypatch.setitem(FETCHABLE, name, [])

        def offer(name, files):
            httpd.files = files
            address = f"http://127.0.0.1:{httpd.server_port}"
            FETCHABLE[name] = [Archive(f"{address}/{n}", hashlib.md5(c).hexdigest()) for n, c in files.items()]

        httpd.offer = offer
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def jpeg(seed):
    content = io.BytesIO()
    Image.fromarray(noise(24, 24, 3, seed=seed)).save(content, "JPEG")
    return content.getvalue()


def tar(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()


NETTE = tar({f"nette/{s}/n0{c}/{c}.JPEG": jpeg(c + 9 * len(s)) for s in ("train", "val") for c in (1, 2)})


def counts(result):
    return {row["class"]: (row["train"], row["test"]) for row in result["rows"]}


@pytest.mark.parametrize("lengths", [True, False])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(server, workspace, ranges, lengths):
    server.offer("imagenette", {"a.tgz": NETTE})
    server.cut, server.ranges, server.lengths = 1000, ranges, lengths
    with pytest.raises(CachetoolError, match="Repeat the command to resume"):
        cache_tool.fetch_data(workspace, "imagenette")
    server.cut = None
    for _ in range(2):
        assert counts(cache_tool.fetch_data(workspace, "imagenette")) == {"n01": (1, 1), "n02": (1, 1)}
    assert server.starts == [0, 1000 * ranges]


@pytest.mark.parametrize(
    ("answer", "ranges"),
    [(b"<html>Log in</html>", False), (b"{}", False), (bytes(1000) + b"\n<!DOCTYPE html>", True), (NETTE, False)],
    ids=["page", "text", "partial page", "earlier cut"],
)
def test_a_bad_answer_to_a_resumed_download_leaves_the_partial_file(server, workspace, answer, ranges):
    server.offer("imagenette", {"a.tgz": NETTE})
    for server.files["a.tgz"], server.ranges, server.cut in (
        (NETTE, True, 1000),
        (answer, ranges, 500 if answer == NETTE else None),
    ):
        with pytest.raises(CachetoolError, match="Repeat the command to resume"):
            cache_tool.fetch_data(workspace, "imagenette")
        assert next(workspace.path.rglob("*.part")).read_bytes() == NETTE[:1000]


@pytest.mark.parametrize("cut", [20, 1000])
def test_a_cut_download_with_no_length_or_checksum_blocks_no_retry(server, workspace, cut):
    server.offer("imagenette", {"a.tgz": NETTE})
    FETCHABLE["imagenette"] = [Archive(FETCHABLE["imagenette"][0].url)]
    server.cut, server.lengths = cut, False
    with pytest.raises(CachetoolError, match="Repeat the command"):
        cache_tool.fetch_data(workspace, "imagenette")
    server.cut = None
    assert counts(cache_tool.fetch_data(workspace, "imagenette")) == {"n01": (1, 1), "n02": (1, 1)}


def test_a_wrong_checksum_unpacks_nothing(server, workspace):
    server.offer("imagenette", {"a.tgz": NETTE})
    server.files["a.tgz"] = tar({"other.txt": b"other"})
    with pytest.raises(CachetoolError, match="not the expected file"):
        cache_tool.fetch_data(workspace, "imagenette")
    assert not [path for path in (workspace.path / "downloads").rglob("*") if path.is_file()]


def test_an_archive_cannot_write_outside_its_folder(server, workspace):
    server.offer("imagenette", {"a.tgz": tar({"../../outside.txt": b"x"})})
    with pytest.raises(CachetoolError, match="cannot be unpacked"):
        cache_tool.fetch_data(workspace, "imagenette")
    assert not list(workspace.path.rglob("outside.txt"))


def test_animals(server, workspace):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for n in range(10):
            archive.writestr(f"Animals_with_Attributes2/JPEGImages/{('ox', 'bat')[n % 2]}/{n}.jpg", jpeg(n))
    server.offer("animals", {"a.zip": content.getvalue()})
    assert counts(cache_tool.fetch_data(workspace, "animals")) == {"bat": (4, 1), "ox": (4, 1)}


def test_cifar_keeps_pixels_and_labels(server, workspace):
    names = [f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]
    files = {name: {"data": noise(2, 3072, seed=n), "labels": [1, 0]} for n, name in enumerate(names)}
    files["batches.meta"] = {"label_names": ["ship", "frog"]}
    server.offer("cifar10", {"c.tar.gz": tar({f"cifar-10-batches-py/{n}": pickle.dumps(v) for n, v in files.items()})})
    assert counts(cache_tool.fetch_data(workspace, "cifar10")) == {"frog": (5, 1), "ship": (5, 1)}
    (frog,) = (workspace.path / "downloads/cifar10/test/frog").iterdir()
    assert (np.asarray(Image.open(frog))[..., 1].ravel() == files["test_batch"]["data"][0, 1024:2048]).all()


def test_fashion_mnist(server, workspace):
    files = {}
    for seed, name in enumerate(("train", "t10k")):
        files[f"{name}-images-idx3-ubyte.gz"] = gzip.compress(bytes(16) + noise(3, 28, 28, seed=seed).tobytes())
        files[f"{name}-labels-idx1-ubyte.gz"] = gzip.compress(bytes(8) + bytes([9, 1, 9]))
    server.offer("fashion-mnist", files)
    assert counts(cache_tool.fetch_data(workspace, "fashion-mnist")) == {"Ankle boot": (2, 2), "Trouser": (1, 1)}


def test_dtd(server, workspace):
    parts, kinds = ("train1", "val1", "test1"), ("banded", "dotted")
    files = {f"dtd/images/{k}/{p}.jpg": jpeg(3 * i + j) for i, k in enumerate(kinds) for j, p in enumerate(parts)}
    files |= {f"dtd/labels/{p}.txt": "\n".join(f"{k}/{p}.jpg" for k in kinds).encode() for p in parts}
    server.offer("dtd", {"d.tar.gz": tar(files)})
    assert counts(cache_tool.fetch_data(workspace, "dtd")) == {"banded": (2, 1), "dotted": (2, 1)}


@pytest.mark.parametrize("name", ["sketchy", "imagenet"])
def test_datasets_that_need_a_person_say_how_to_get_them(workspace, name):
    with pytest.raises(CachetoolError, match=f"cachetool data add {name}"):
        cache_tool.fetch_data(workspace, name)


def test_the_shape_stimuli_are_checked_by_their_content(workspace, server, monkeypatch):
    files = {"DATASET_LICENSE": b"CC BY", "stimuli/edges/cat/cat1.png": jpeg(0)}
    server.offer(
        "shape-stimuli", {"c.tar.gz": tar({f"top/{name}": data for name, data in (files | {"code/x.py": b""}).items()})}
    )
    with pytest.raises(CachetoolError, match="does not have the published files"):
        cache_tool.fetch_data(workspace, "shape-stimuli")
    content = fingerprint({name: hashlib.sha256(data).hexdigest() for name, data in files.items()})
    monkeypatch.setattr("cache_tool.data.converting.SHAPE_CONTENT", content)
    folder = Path(cache_tool.fetch_data(workspace, "shape-stimuli")["path"])
    assert sorted(path.name for path in folder.iterdir()) == [
        "DATASET_LICENSE",
        "stimuli",
    ] and not cache_tool.list_data(workspace)
