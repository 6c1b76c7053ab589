"""Archives that are too large, hostile or damaged."""

import bz2
import gzip
import io
import lzma
import shutil
import struct
import tarfile
import zipfile

import pytest

from hostile import capped, damaged, fuzz
from squall.cluster.host import archive
from squall.stream.errors import SquallError

LIMIT = 1 << 20
FILES = {
    "resources/a.py": b"print(1)\n" * 20,
    "resources/lib/é": b"",
    f"resources/{'n' * 120}": b"x",
}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as made:
        for name, content in files.items():
            made.writestr(zipfile.ZipInfo(name), content, method)
    return data.getvalue()


def header(name, size=0, kind=tarfile.REGTYPE, form=tarfile.GNU_FORMAT):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(form)


def tarred(files, form=tarfile.GNU_FORMAT):
    members = (header(k, len(v), form=form) + v + bytes(-len(v) % 512) for k, v in files.items())
    return b"".join(members) + bytes(1024)


def with_zeros(start):
    """A gzip of a gigabyte."""
    return gzip.compress(start) + gzip.compress(bytes(1 << 20)) * 1024


@pytest.fixture
def unpack(tmp_path):
    def unpack(data, as_code=False):
        path, target = tmp_path / "archive", tmp_path / "out" / "made"
        path.write_bytes(data)
        shutil.rmtree(target.parent, ignore_errors=True)
        (target if as_code else target.parent).mkdir(parents=True)
        if as_code:
            archive.check(path, LIMIT)
            archive.unpack(path, target)
        else:
            archive.unpack_blob(path, target, LIMIT)
        assert set(tmp_path.iterdir()) == {path, target.parent}
        made = [each for each in target.parent.rglob("*") if each.is_file()]
        return {str(each.relative_to(target)): each.read_bytes() for each in made}

    return unpack


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_unpacks_up_to_the_limit(unpack, compress, form):
    files = FILES | {"rest": bytes(LIMIT - sum(map(len, FILES.values())))}
    data = header(".", kind=tarfile.DIRTYPE) + header("link", kind=tarfile.SYMTYPE)
    assert unpack(compress(data + tarred(files, form))) == files


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"resources/a": bytes(LIMIT), "resources/b": b"x"}, "more than nimbus.max.code.bytes"),
        ({"resources/" + "n" * 256: b""}, "too long or too deep"),
        ({"resources/" + "d/" * 100 + "a": b""}, "too long or too deep"),
        ({"resources/" + f"{'d' * 200}/" * 11 + "a": b""}, "too long or too deep"),
        ({"resources/a": b"", "resources/a/b": b""}, "resources/a as a file and as a folder"),
        ({"resources/a/b": b"", "resources/a": b""}, "resources/a as a file and as a folder"),
        ({f"resources/{n}": b"" for n in range(201)}, "more than 200 files"),
        ({f"resources/{n}/{'d/' * 80}a": b"" for n in range(3)}, "more than 200 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_contents_past_a_limit_are_refused(unpack, monkeypatch, files, cause):
    monkeypatch.setattr(archive, "MOST_FILES", 200)
    for data, as_code in (zipped(files), True), (zipped(files), False), (tarred(files), False):
        with capped(), pytest.raises(SquallError, match=cause):
            unpack(data, as_code)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: with_zeros(b"text" * 200), "more than nimbus.max.code.bytes"),
        (lambda: with_zeros(header("a", 1 << 30)), "more than nimbus.max.code.bytes"),
        (lambda: with_zeros(header("a", 1 << 30, b"?")), "more than nimbus.max.code.bytes"),
        (lambda: with_zeros(header("a", 1 << 30, tarfile.GNUTYPE_LONGNAME)), "a header is larger"),
        (lambda: with_zeros(header("a") + header("b", 1 << 30, tarfile.XHDTYPE)), "header is larg"),
        (lambda: with_zeros(header("a", 1 << 30, tarfile.GNUTYPE_SPARSE)), "has a bad header"),
        (lambda: zipped({"a": bytes(1 << 20)}, zipfile.ZIP_BZIP2), "neither stored nor deflated"),
        (lambda: zipped({"a": bytes(1 << 20)}, zipfile.ZIP_LZMA), "neither stored nor deflated"),
    ],
)
def test_a_bomb_is_refused_without_being_expanded(unpack, make, cause):
    data = make()
    with capped(megabytes=50, seconds=1), pytest.raises(SquallError, match=cause):
        unpack(data)


def test_a_zip_with_a_huge_index_is_refused_unread(tmp_path):
    size = 1 << 30
    with (tmp_path / "jar").open("wb") as file:
        file.seek(size)
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, size, 0, 0))
    with capped(50, 1), pytest.raises(SquallError, match="its index is larger than 67,108,864"):
        archive.check(tmp_path / "jar", LIMIT)


def resummed(data):
    """With the checksums that let damage to a tar's headers get further."""
    blocks = [bytearray(data[at : at + 512]) for at in range(0, len(data), 512)]
    for block in filter(lambda each: b"ustar" in each, blocks):
        block[148:156] = b" " * 8
        block[148:156] = b"%06o\0 " % sum(block)
    return b"".join(blocks)


def test_fuzzed_archives_unpack_or_are_refused(unpack):
    words = [b"../", b"/", b"S", b"x", b"g", b"L", b"7" * 11, b"\x80", b"PK\6\7", b"13 size=-999\n"]
    zips = [zipped(FILES), zipped(FILES, zipfile.ZIP_STORED)]
    tars = [tarred(FILES), tarred(FILES, tarfile.PAX_FORMAT)]
    packed = [each.compress(tars[0]) for each in (bz2, lzma)] + [gzip.compress(tars[0], mtime=0)]

    def attempt(chance):
        source = chance.choice(zips + tars + packed)
        data = damaged(chance, source, words)
        try:
            unpack(resummed(data) if source in tars else data, source is zips[0])
        except SquallError:
            return "refused"
        return "unpacked"

    assert fuzz(200, attempt) == {"refused", "unpacked"}
