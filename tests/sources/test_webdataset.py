import gzip
import json
import tarfile

import pytest

from tests.sources.containers import CONTAINERS, tar
from tests.sources.reading import BAD, CHATS, read, read_bytes, split
from tokstat.errors import TokstatError

PNG, WAV = b"\x89PNG image", b"RIFF\xff sound"
SHARD = CONTAINERS["tar"](CHATS)


def records(result):
    return [{key: item for key, item in value.items() if key != "__key__"} for value in result.values]


def test_members_with_one_stem_are_one_sample(tmp_path):
    members = {
        "./a/0.txt": "Café".encode(),
        "./a/._0.txt": b"\0\5",
        "./a/0.JPG": PNG,
        "./a/0.cls": b"7",
        "./a/0.emb.npy": b"\x93NUMPY",
        "./b/0.json": json.dumps(CHATS[0] | {"image": "/the/old/place.png"}).encode(),
        "./b/0.1.png": PNG,
        "./b/0.2.png": PNG * 2,
        "./b/0.wav": WAV,
    }
    result = read_bytes(tmp_path, gzip.compress(tar(members)))
    assert result.values == [
        {"text": "Café", "cls": "7", "emb.npy": b"\x93NUMPY", "images": [PNG], "__key__": "./a/0"},
        CHATS[0] | {"images": [PNG, PNG * 2], "audios": [WAV], "__key__": "./b/0"},
    ]
    assert (result.lines, result.container) == ([1, 2], "webdataset, gzip")


def test_a_member_goes_where_the_json_names_it(tmp_path):
    def record(first, second):
        parts = [{"type": "image", "image": first}, {"type": "text", "text": "x.a.png"}, {"url": second}]
        return {"messages": [{"role": "user", "content": parts}]}

    members = {"x.a.png": PNG, "x.b.png": PNG * 2, "x.json": json.dumps(record("x.b.png", "a.png")).encode()}
    assert records(read_bytes(tmp_path, tar(members))) == [record(PNG * 2, PNG)]


def test_a_bad_sample_costs_only_itself(tmp_path):
    members = {"0.json": b"{", "1.txt": b"\xff", "2.png": PNG * 100, "3.json": b"[1]", "4.txt": b"a"}
    result = read_bytes(tmp_path, tar(members), max_record_bytes=100, encoding="utf-8")
    assert result.values == [BAD] * 4 + [{"text": "a", "__key__": "4"}]
    assert [error.split()[0].rstrip(":") for error in result.errors] == list(members)[:4]


@pytest.mark.parametrize(
    "names",
    [
        ["2401.00001.json", "2401.00002.json", "2401.00003.json"],
        ["2401.00001.png", "2401.00001.txt", "2401.00002.png", "2401.00002.txt"],
        ["example.com.json", "example.org.json"],
        ["paper.json", "paper.v2.json"],
        ["p.txt", "p.1.txt", "p.2.txt"],
        ["p.txt", "p.v2.txt"],
    ],
)
def test_records_with_dots_in_their_keys_are_refused(tmp_path, names):
    result = read_bytes(tmp_path, tar({name: json.dumps({"text": name}).encode() for name in names}))
    assert result.values == []
    assert "no dots in its keys" in result.damage[0][1]


def test_texts_with_names_are_columns(tmp_path):
    members = {"p.txt": b"a", "p.input.txt": b"b", "p.output.txt": b"c"}
    assert records(read_bytes(tmp_path, tar(members))) == [{"text": "a", "input.txt": "b", "output.txt": "c"}]


def test_no_member_of_a_sample_vanishes(tmp_path):
    members = {
        "0.json.gz": gzip.compress(b'{"text": "a", "id": 1, "cls": 2, "image": "0.a.png"}'),
        "0.meta.json": b'{"id": 3}',
        "0.cls": b"4",
        "0.a.png": PNG,
        "0.mask.png": PNG * 2,
    }
    others = {"meta.json": {"id": 3}, ".cls": "4", "mask.png": PNG * 2}
    expected = {"text": "a", "id": 1, "cls": 2, "image": PNG} | others
    assert records(read_bytes(tmp_path, tar(members))) == [expected]


def test_members_that_are_passed_over_are_named(tmp_path):
    members = {"__meta__/0.txt": b"x", "README": b"x", "__a.txt": b"a", "b/.c.txt": b"x", "b/__c__.txt": b"c"}
    result = read_bytes(tmp_path, tar(members))
    assert records(result) == [{"text": "a"}, {"text": "c"}]
    assert result.notices.pop().startswith("3 members, such as '__meta__/0.txt'")


def test_a_key_that_comes_twice_is_two_samples(tmp_path):
    data = tar({"0.txt": b"a"}) + tar({"0.txt": b"b"})
    assert records(read_bytes(tmp_path, data)) == [{"text": "a"}, {"text": "b"}]


def test_members_in_other_encodings(tmp_path):
    data = tar({"0.txt": "é".encode("utf-16"), "1.txt": "ş".encode("cp1254")})
    with pytest.raises(TokstatError, match=r"data:2: .* --encoding"):
        read_bytes(tmp_path, data)
    assert records(read_bytes(tmp_path, data, encoding="cp1254")) == [{"text": "é"}, {"text": "ş"}]


def test_archives_joined_with_cat(tmp_path):
    assert records(read_bytes(tmp_path, SHARD * 2)) == CHATS * 2


def _header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"", "cut off"),
        (SHARD[2048:2100], "cut off"),
        (b"x" * 512 + SHARD[2560:], "invalid header"),
        (_header("9.mp4", 1 << 40), "larger than 256 MiB"),
        (_header("name", 1 << 30, tarfile.GNUTYPE_LONGNAME), "header is larger"),
        (_header("train.jsonl", 0), "Unpack it"),
    ],
    ids=["at a header", "in a header", "corrupt", "huge member", "huge header", "data files"],
)
def test_damage_is_named_and_no_half_sample_is_counted(tmp_path, rest, cause):
    result = read_bytes(tmp_path, SHARD[:2048] + rest)
    assert records(result) == CHATS[:1]
    assert result.damage[0][0] == 2
    assert cause in result.damage[0][1]


def test_filtering_keeps_members_and_keeps_samples_apart(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.tar").write_bytes(tar({"0.txt": name.encode(), "0.png": PNG}))
    split([tmp_path / "a.tar", tmp_path / "b.tar"], tmp_path / "out.tgz", lambda _: True)
    with tarfile.open(tmp_path / "out.tgz", "r:gz") as archive:
        assert [archive.extractfile(member).read() for member in archive] == [b"a", PNG, b"b", PNG]
    assert records(read(tmp_path / "out.tgz")) == [{"text": name, "images": [PNG]} for name in "ab"]
