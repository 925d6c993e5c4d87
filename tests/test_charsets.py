import pytest

from tokstat.charsets import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"])
@pytest.mark.parametrize("text", ["{{ 'é🙂' }}\r\n", "abcdefgé", ""])
def test_unicode_is_read(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("text", "encoding"), [("Başkent", "cp1254"), ("Schön", "mac_roman"), ("é", "cp1252")]
)
def test_a_code_page_is_refused_with_its_line(text, encoding):
    with pytest.raises(UnicodeError, match="line 2 is not UTF-8; save the file as UTF-8"):
        decode_text(f"first\n{text}\n".encode(encoding))


def test_binary_data_is_refused():
    with pytest.raises(UnicodeError):
        decode_text(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\xff\0\0")
