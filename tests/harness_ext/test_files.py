import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness_ext.files import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "½", "The naïve baseline isn’t tuned – 3 × 4 µm.\n"])
def test_text_as_excel_and_windows_save_it(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_text(text, encoding, newline="\r\n")
    assert read_text(tmp_path / "a.txt") == text


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_utf8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(text.encode())
    assert read_text(path) == text
