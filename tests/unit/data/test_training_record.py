import numpy as np
import pytest

from hf_mlo.data.training_record import TextHashes, TrainingRecord, merge_training_records
from hf_mlo.errors import UsageError
from hf_mlo.utils.filenames import TRAINING_RECORD_FILE


def make_hashes(*values):
    return TextHashes(sources=np.array(values, np.uint64), targets=np.array(values[:1], np.uint64))


def test_merged_record_has_the_texts_of_every_model(tmp_path):
    first, second, unrecorded, output = directories = [tmp_path / name for name in "abcd"]
    for directory in directories:
        directory.mkdir()
    merge_training_records([unrecorded], output)
    assert TrainingRecord.read(output) is None

    TrainingRecord(make_hashes(5, 2**64 - 1), make_hashes(1, 5)).save_pretrained(first)
    TrainingRecord(added=make_hashes(3)).save_pretrained(second)
    merge_training_records([first, second, unrecorded], output)
    texts = TrainingRecord.read(output).merge_parts()
    assert (texts.sources.tolist(), texts.targets.tolist()) == ([1, 3, 5, 2**64 - 1], [1, 3, 5])


@pytest.mark.parametrize("corruption", ["empty", "truncated", "zeroed"])
def test_corrupt_record_is_rejected(tmp_path, corruption):
    TrainingRecord(added=make_hashes(*range(1000))).save_pretrained(tmp_path)
    path = tmp_path / TRAINING_RECORD_FILE
    content = path.read_bytes()
    zeroed_content = content[:4000] + bytes(100) + content[4100:]
    path.write_bytes({"empty": b"", "truncated": content[:4000], "zeroed": zeroed_content}[corruption])
    with pytest.raises(UsageError, match=r"is corrupt.*Restore it, or delete it"):
        TrainingRecord.read(tmp_path)


def test_newer_record_is_rejected(tmp_path):
    np.savez(tmp_path / TRAINING_RECORD_FILE, format_version=2)
    with pytest.raises(UsageError, match="Upgrade hf-mlo"):
        TrainingRecord.read(tmp_path)
