import unicodedata

import openpyxl
import pytest
from helpers import clips, read

from earmark.data import labels
from earmark.errors import EarmarkError

CLEAN = "fname,label,manually_verified\n" + "".join(
    f"{n}.wav,{label},{n % 2}\n"
    for n, label in enumerate(["None", "NA", "007", "Hi-hat", "café au lait"] * 2)
)
SAVED = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "title": f"My labels, 2024\n\n{CLEAN}".encode(),
    "separator hint": f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n").encode(),
    "headers": CLEAN.replace(
        "fname,label,manually_verified", " FName , LABEL,Manually Verified "
    ).encode(),
    "words for truth": CLEAN.replace(",1\n", ",yes\n", 2)
    .replace(",1\n", ",TRUE\n", 1)
    .replace(",1\n", ",1.0\n")
    .replace(",0\n", ",No\n")
    .encode(),
    "no extensions": CLEAN.replace(".wav", "").encode(),
    "backslashes": CLEAN.replace("\n", "\nC:\\data\\audio\\", 10).encode(),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN).encode(),
    "case and spacing": CLEAN.replace("Hi-hat", " hi-hat ", 1).replace("é au", "é  au", 1).encode(),
    "repeated rows": (CLEAN + CLEAN).encode(),
    "row order": "\n".join([CLEAN.split("\n")[0], *CLEAN.split("\n")[:0:-1]]).encode(),
}


@pytest.fixture
def clean(tmp_path):
    clips(tmp_path / "audio", *[f"{n}.wav" for n in range(10)])
    (tmp_path / "labels.csv").write_text(CLEAN, encoding="utf-8")
    dataset = read(tmp_path)
    assert dataset.classes == ["007", "Hi-hat", "NA", "None", "café au lait"]
    (tmp_path / "labels.csv").unlink()
    return dataset.clips


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(tmp_path, clean, form):
    (tmp_path / "labels.csv").write_bytes(SAVED[form])
    assert read(tmp_path).clips.equals(clean)


def test_a_workbook(tmp_path, clean):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["Labels"], [], *(line.split(",") for line in CLEAN.splitlines())]:
        sheet.append([{"0": False, "1": 1.0}.get(cell, cell) for cell in row])
    book.save(tmp_path / "labels.xlsx")
    assert read(tmp_path).clips.equals(clean)


def test_a_stray_separator_is_named(tmp_path, clean):
    (tmp_path / "labels.csv").write_text(CLEAN.replace("Hi-hat", "Hi,hat", 1), encoding="utf-8")
    with pytest.raises(EarmarkError, match="more cells than its header on line 5"):
        read(tmp_path)


def test_one_label_or_several():
    def separator(*cells, plural=False, multilabel=None):
        return labels.find_separator(cells, plural=plural, multilabel=multilabel)

    assert separator("dog;rain", "dog") == ";"
    assert separator("dog,rain", "cat", plural=True) == ","
    assert separator("Chink, clink", "dog") is None
    assert separator("dog, big", "dog, small", multilabel=False) is None
    with pytest.raises(EarmarkError, match="one label or several"):
        separator("dog, big", "dog, small")
