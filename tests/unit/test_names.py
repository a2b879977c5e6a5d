import pytest

from earmark.errors import EarmarkError
from earmark.inference.names import NameIndex

PATHS = ["cat/1.wav", "dog/1.wav", "dog/2.flac", "caf\u00e9.wav", "rec.wav", "rec.2.wav"]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("dog/1.wav", "dog/1.wav"),
        ("D:\\audio\\Cat\\1.WAV", "cat/1.wav"),
        ("2", "dog/2.flac"),
        ("moved/2.wav", "dog/2.flac"),
        ("cafe\u0301", "caf\u00e9.wav"),
        ("rec.2", "rec.2.wav"),
    ],
)
def test_the_one_match(name, path):
    assert NameIndex(PATHS).find(name) == path


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("1.wav", "could be cat/1.wav or dog/1.wav"),
        ("cat/2.flac", "no audio file"),
        ("rec.3", "no audio file"),
    ],
)
def test_none_or_several(name, message):
    with pytest.raises(EarmarkError, match=message):
        NameIndex(PATHS).find(name)


def test_strict_folders_must_agree():
    index = NameIndex(["2023/x.wav"], strict=True)
    assert index.matches("2024/x.wav") == [] and index.find("data/2023/x") == "2023/x.wav"


def test_different_names_are_different_recordings():
    index = NameIndex(["x.wav"])
    assert index.find_all(["x", "./x.wav", "b/x.wav", "y"]) == {"x": "x.wav", "./x.wav": "x.wav"}
    with pytest.raises(EarmarkError, match=r"could be a/x\.wav or b/x\.wav"):
        index.find_all(["a/x.wav", "b/x.wav"])
