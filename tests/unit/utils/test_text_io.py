import bz2
import gzip
import io
import lzma
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_mlo.errors import UsageError
from hf_mlo.utils.text_io import (
    MAX_SEGMENT_BYTES,
    decode_head,
    decode_lines,
    open_binary,
    open_text_atomically,
    read_lines,
)

COMPRESSION_MODULES = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
if sys.version_info >= (3, 14):
    from compression import zstd

    COMPRESSION_MODULES[".zst"] = zstd
COMPRESSORS = {suffix: module.compress for suffix, module in COMPRESSION_MODULES.items()}


class SlowPipe(io.BytesIO):
    """Returns a few bytes at a time, as a pipe may."""

    def __init__(self, data, size):
        super().__init__(data)
        self.size = size

    def seekable(self):
        return False

    def read1(self, _size):
        return self.read(self.size)


def decode_to_lines(data, encoding=None):
    return list(decode_lines(io.BytesIO(data), "corpus.de", encoding))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("\n", [""]),
        ("a\n\n  \nb", ["a", "", "  ", "b"]),
        ("a\r\nb\r\n", ["a", "b"]),
        ("a\rb\nc\u2028d\ne\x85f\x0cg\r\r\n", ["a\rb", "c\u2028d", "e\x85f\x0cg\r"]),
    ],
)
def test_only_lf_and_crlf_end_lines(text, expected):
    assert decode_to_lines(text.encode()) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@given(
    lines=st.lists(st.text("aä\r\u2028\x85上\u0a0d😀 ").map(lambda line: line + ".")),
    ending=st.sampled_from(["\n", "\r\n"]),
    size=st.integers(1, 9),
)
def test_bom_decides_encoding_for_any_chunk_size(encoding, lines, ending, size):
    data = ("\ufeff" + "".join(line + ending for line in lines)).encode(encoding)
    assert list(decode_lines(SlowPipe(data, size), "x", "cp1252")) == lines
    assert decode_to_lines(data, "cp1252") == decode_to_lines(data) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("count", [2, 30_000])
@pytest.mark.parametrize("end", ["", "\r"])
def test_cr_ends_lines_in_text_without_lf(encoding, count, end):
    assert decode_to_lines(("\r".join(["Käse"] * count) + end).encode(encoding)) == ["Käse"] * count


def test_padding_and_boms_of_concatenated_files_are_stripped():
    assert decode_to_lines("\ufeffa\n\ufeffb\0\n".encode()) == ["a", "b"]


@pytest.mark.parametrize("valid_line_count", [0, 2, 30_000])
@pytest.mark.parametrize("invalid_bytes", [b"K\xe4se\nmehr\n", b"truncated \xc3"])
def test_decode_error_names_line_and_flag(valid_line_count, invalid_bytes):
    data = "schön\n".encode() * valid_line_count + invalid_bytes
    with pytest.raises(UsageError, match=rf"corpus\.de, line {valid_line_count + 1}: .*--encoding"):
        decode_to_lines(data)


def test_explicit_encoding_is_used():
    assert decode_to_lines("„Käse“\n".encode("cp1252"), "cp1252") == ["„Käse“"]
    assert decode_to_lines("Hund\n".encode("utf-16-le"), "utf-16-le") == ["Hund"]


@pytest.mark.parametrize("encoding", [None, "utf-16", "klingon", "base64"])
def test_utf16_without_bom_is_never_misread(encoding):
    with pytest.raises(UsageError, match="--encoding"):
        decode_to_lines("Hund\nKatze\n".encode("utf-16-le"), encoding)


@pytest.mark.parametrize("ascii_line_count", [0, 30_000])
@pytest.mark.parametrize("saved_as", ["utf-8", "cp1252"])
def test_valid_utf8_overrides_explicit_encoding(ascii_line_count, saved_as):
    assert decode_to_lines(("Hund\n" * ascii_line_count + "„Käse“").encode(saved_as), "cp1252")[-1] == "„Käse“"


@pytest.mark.parametrize("start", ["", "a", "äa", "äaa"])
def test_utf8_is_detected_across_chunk_boundary(start):
    assert decode_to_lines((start + "ä" * 40_000).encode(), "cp1252") == [start + "ä" * 40_000]


@pytest.mark.parametrize("encoding", ["iso-2022-jp", "utf-16-be", "shift_jis"])
def test_explicit_encoding_that_resembles_utf8_is_used(encoding):
    assert decode_to_lines("ねこ\n".encode(encoding), encoding) == ["ねこ"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"K\xe4se\n\x81\n", r"line 2: not valid cp1252 \(byte 0x81"),
        (b"\xef\xbb\xbfa\nK\xe4se\n", r"line 2: not valid utf-8 \(byte 0xe4"),
        (("\ufeff" + "a\n" * 30_000).encode("utf-16-be") + b"\xdc\x00", "line 30001: not valid utf-16"),
        ("schön\n".encode() * 30_000 + b"K\xe4se", "line 30001: not valid utf-8"),
    ],
    ids=["neither", "marked", "big-endian", "stray"],
)
def test_no_other_encoding_is_guessed(data, message):
    with pytest.raises(UsageError, match=message):
        decode_to_lines(data, "cp1252")


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\x00\x00\xfe\xff"])
def test_file_without_text_has_no_lines_and_logs_nothing(data, caplog):
    assert decode_to_lines(data) == decode_to_lines(data, "cp1252") == []
    assert not caplog.records


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_decode_head_exposes_markup_in_any_unicode_encoding(encoding):
    assert decode_head("<tmx>".encode(encoding)) == "<tmx>"


def test_pipe_is_decoded_with_explicit_encoding():
    assert list(decode_lines(SlowPipe(b"Hund\nK\xe4se\n", 5), "standard input", "cp1252")) == ["Hund", "Käse"]


@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_lines_are_yielded_as_they_arrive(encoding):
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)  # Reading ahead then fails the test, instead of hanging it.
    with os.fdopen(read_end, "rb") as reader, os.fdopen(write_end, "wb", buffering=0) as writer:
        lines = decode_lines(reader, "standard input", encoding)
        for line in ["", "a", "Hund"]:
            writer.write(f"{line}\n".encode())
            assert next(lines) == line


def test_line_limit_is_measured_in_bytes():
    longest = "ä" * (MAX_SEGMENT_BYTES // 2)
    assert decode_to_lines(f"a\n{longest}\nb".encode()) == ["a", longest, "b"]
    with pytest.raises(UsageError, match="line 2: longer than"):
        decode_to_lines(f"a\n{longest}!\nb".encode())


def test_oversized_line_is_rejected_early():
    stream = io.BytesIO(b"x" * 10 * MAX_SEGMENT_BYTES)
    with pytest.raises(UsageError, match="line 1: longer than"):
        list(decode_lines(stream, "x"))
    assert stream.tell() < 2 * MAX_SEGMENT_BYTES


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_is_detected_with_or_without_suffix(tmp_path, suffix):
    for path in (tmp_path / f"a{suffix}", tmp_path / "a.de"):
        path.write_bytes(COMPRESSORS[suffix](b"eins\nzwei\n"))
        assert list(read_lines(path)) == ["eins", "zwei"]
        with open_binary(path) as file:
            assert file.read(4) == b"eins"
            assert file.tell() == 4
            file.read()
            file.seek(0)
            assert file.read() == b"eins\nzwei\n"


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-9], lambda data: data[:30] + b"!" * 9 + data[39:], lambda _: b"not compressed"]
)
def test_corrupt_archive_is_named_in_error(tmp_path, suffix, corrupt):
    path = tmp_path / f"corpus{suffix}"
    path.write_bytes(corrupt(COMPRESSORS[suffix](str(list(range(999))).encode())))
    with pytest.raises(UsageError, match=f"Cannot read {path}"):
        list(read_lines(path))


def test_missing_file_and_directory_are_named_in_error(tmp_path):
    with pytest.raises(UsageError, match="absent does not exist"):
        list(read_lines(tmp_path / "absent"))
    with pytest.raises(UsageError, match="is a directory"):
        list(read_lines(tmp_path))


def test_exception_keeps_old_file_and_removes_temporary_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), open_text_atomically(path) as file:
        file.write("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_open_text_atomically_keeps_symlink_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to("target")
    with open_text_atomically(link) as file:
        file.write("Käse\n")
    assert link.is_symlink()
    assert target.read_bytes() == "Käse\n".encode()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_open_text_atomically_creates_missing_directories(tmp_path):
    with open_text_atomically(tmp_path / "a" / "b" / "out") as file:
        file.write("new")
    assert (tmp_path / "a" / "b" / "out").read_text() == "new"


@pytest.mark.parametrize("name", ["", "file/out", "loop"])
def test_unwritable_path_is_rejected_before_block_runs(tmp_path, name):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UsageError, match="Cannot write"), open_text_atomically(tmp_path / name):
        pytest.fail("The block must not run.")


@pytest.mark.skipif(not Path("/dev/stdout").exists(), reason="needs /dev/stdout")
def test_redirected_stdout_is_appended_to(capfd):
    os.write(1, b"before\n")
    with open_text_atomically("/dev/stdout") as file:
        file.write("new\n")
    os.write(1, b"after\n")
    assert capfd.readouterr().out == "before\nnew\nafter\n"


@pytest.mark.parametrize(("suffix", "module"), [*COMPRESSION_MODULES.items(), (".XZ", lzma)])
def test_output_suffix_selects_compression(tmp_path, suffix, module):
    with open_text_atomically(tmp_path / f"out{suffix}") as file:
        file.write("Käse\n")
    assert module.decompress((tmp_path / f"out{suffix}").read_bytes()) == "Käse\n".encode()


def test_unsupported_compression_is_rejected(tmp_path):
    with pytest.raises(UsageError, match=r"Use \.gz"), open_text_atomically(tmp_path / "out.zip"):
        pytest.fail("The block must not run.")


def test_zstandard_without_module_is_usage_error(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "compression.zstd", None)
    with (
        pytest.raises(UsageError, match=r"out\.zst needs .*compression\.zstd"),
        open_text_atomically(tmp_path / "out.zst"),
    ):
        pytest.fail("The block must not run.")
    assert not list(tmp_path.iterdir())
    (tmp_path / "corpus").write_bytes(b"\x28\xb5\x2f\xfd")
    with pytest.raises(UsageError, match=r"corpus needs .*compression\.zstd"):
        list(read_lines(tmp_path / "corpus"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_signal_keeps_old_file_and_removes_temporary_file(tmp_path, name):
    (tmp_path / "out").write_text("old")
    script = f"""import signal, sys
from hf_mlo.utils.text_io import open_text_atomically
signal.signal(signal.{name}, signal.SIG_DFL)
with open_text_atomically(sys.argv[1] + "/out"), open_text_atomically(sys.argv[1] + "/other"):
    signal.raise_signal(signal.{name})"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 128 + getattr(signal, name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_signal_in_finalizer_terminates_process(tmp_path):
    script = """import signal, sys, weakref
from hf_mlo.utils.text_io import open_text_atomically
with open_text_atomically(sys.argv[1] + "/out"):
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())
