import pytest
from helpers import read, tones

from earmark.commands.cache import show
from earmark.readers.published import locate
from earmark.system.files import cache_path, write_text

ID = "0123456789abcdef01234567"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EARMARK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_clearing_removes_what_earmark_wrote_and_nothing_else(cache, tmp_path, capsys):
    mine = {"arrays/north/a.wav", f"arrays/north/01/{ID}", "surveys/2024.json", "fetched/a.zip"}
    mine |= {"fetched/yamnet.pth", "fetched/esc50/a.wav", "graphs/mine.onnx", "notes.txt"}
    mine |= {f"arrays/wave-16000-{ID[:12]}/01/notes.txt"}
    for name in mine:
        write_text(cache / name, "mine")
    read(tones(tmp_path / "data")).split(read(tmp_path / "data").train, 16000).waves()
    locate("demo-source")
    write_text(cache_path("graphs", "a.onnx"), "Earmark's")
    write_text(cache_path("graphs", "converted") / "model.onnx", "Earmark's")
    assert cache_path("fetched", "yamnet.pth").read_text() == "mine"
    (cache / "arrays/link").symlink_to(tmp_path / "data")
    show(clear=True)
    assert files(cache) == mine and (tmp_path / "data/train.csv").exists()
    assert "arrays/north" in capsys.readouterr().out


def test_what_a_killed_run_left_is_cleared_too(cache):
    write_text(cache_path("fetched", "a.onnx"), "")
    for name in (".a.onnx.lock", f".{ID[:12]}.partial.onnx"):
        write_text(cache / "fetched" / name, "")
    show(clear=True)
    assert not list(cache.iterdir())


def test_a_data_set_that_holds_a_users_file_stays_whole(cache):
    folder = locate("demo-source")[0]
    write_text(folder / "corrections.csv", "mine")
    before = files(folder)
    show(clear=True)
    assert files(folder) == before
    (folder / "corrections.csv").unlink()
    show(clear=True)
    assert not folder.exists()
