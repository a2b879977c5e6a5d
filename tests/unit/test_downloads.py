"""Downloads, against a server of the test's own."""

import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from helpers import clips, read, write_rows

from earmark.backbones import weights
from earmark.errors import EarmarkError
from earmark.readers import published
from earmark.system.downloads import download, unpack


class Picky(SimpleHTTPRequestHandler):
    """Like Zenodo, it turns away clients that don't name themselves."""

    def do_GET(self):
        if self.headers["User-Agent"].startswith("earmark/"):
            super().do_GET()
        else:
            self.send_error(403)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("EARMARK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(Picky, directory=tmp_path / "site")) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield tmp_path / "site", f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def pack(folder, archive):
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in folder.rglob("*.*"):
            zipped.write(path, path.relative_to(folder.parent))
    return f"md5:{md5(archive)}"


def test_fsdkaggle2018_is_checked_and_fetched_once(tmp_path, server, monkeypatch):
    site, url = server
    clips(tmp_path / "audio_train", "1.wav", "2.wav")
    write_rows(tmp_path / "meta/train.csv", ("fname", "label"), ("1.wav", "a"), ("2.wav", "b"))
    sums = {
        f"{name}.zip": pack(tmp_path / name, site / f"{name}.zip")
        for name in ("meta", "audio_train")
    }
    monkeypatch.setattr(published, "ZENODO", url + "/{}")
    monkeypatch.setattr(published, "FSDKAGGLE2018", sums | {"audio_train.zip": "md5:" + "0" * 32})
    with pytest.raises(EarmarkError, match="does not match its checksum"):
        read("fsdkaggle2018")
    monkeypatch.setattr(published, "FSDKAGGLE2018", sums)
    assert read("fsdkaggle2018").classes == ["a", "b"]
    (site / "meta.zip").unlink()
    assert read("fsdkaggle2018").classes == ["a", "b"]


def test_esc10_is_the_marked_rows_of_esc50(tmp_path, server, monkeypatch):
    site, url = server
    clips(tmp_path / "ESC/audio", "1.wav", "2.wav", "3.wav")
    rows = [("1.wav", 1, "a", True), ("2.wav", 2, "b", True), ("3.wav", 2, "c", False)]
    write_rows(tmp_path / "ESC/meta/esc50.csv", ("filename", "fold", "category", "esc10"), *rows)
    pack(tmp_path / "ESC", site / "esc.zip")
    monkeypatch.setattr(published, "ESC50", f"{url}/esc.zip")
    with pytest.raises(EarmarkError, match="does not hold ESC-50"):
        read("esc50")
    monkeypatch.setattr(published, "ESC50_TABLE_MD5", md5(tmp_path / "ESC/meta/esc50.csv"))
    monkeypatch.setattr(published, "ESC50_CLIPS", 3)
    assert (read("esc10").classes, read("esc50").classes) == (["a", "b"], ["a", "b", "c"])


def test_a_failed_download_gives_its_status(tmp_path, server):
    with pytest.raises(EarmarkError, match=r"absent \(HTTP 404 File not found\)"):
        download(f"{server[1]}/absent", tmp_path / "absent", None)


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as zipped:
        zipped.writestr("../outside.txt", "x")
    unpack(tmp_path / "bad.zip", tmp_path / "inside")
    assert list(tmp_path.rglob("outside.txt")) == [tmp_path / "inside/outside.txt"]


def test_weights_come_whole_or_not_at_all(tmp_path, server, monkeypatch):
    site, url = server
    checksum = "sha256:" + hashlib.sha256(b"weights").hexdigest()
    monkeypatch.setitem(
        weights.PUBLISHED, "cnn14", weights.Published("w.pth", f"{url}/w.pth", checksum, "", 32000)
    )
    with pytest.raises(EarmarkError, match=f"Get {url}/w.pth.*save it as w.pth.*EARMARK_WEIGHTS"):
        weights.locate("cnn14")
    (site / "w.pth").write_bytes(b"weig")
    with pytest.raises(EarmarkError, match="checksum"):
        weights.locate("cnn14")
    assert not [path for path in (tmp_path / "cache/fetched").iterdir() if path.stat().st_size]
    (site / "w.pth").write_bytes(b"weights")
    assert weights.locate("cnn14").read_bytes() == b"weights"
    monkeypatch.setenv("EARMARK_WEIGHTS", str(site))
    assert weights.locate("cnn14") == site / "w.pth"
