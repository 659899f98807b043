"""A catalogue whose originals are message keys would train a model on those keys."""

from contextlib import nullcontext

import pytest

from hf_mlo.data.cleaning import CleaningRules, iterate_training_pairs
from hf_mlo.data.corpus import open_corpus
from hf_mlo.data.corpus_check import reject_corpus_errors
from hf_mlo.data.readers.base import ReaderOptions
from hf_mlo.data.report import CorpusStatistics
from hf_mlo.errors import UsageError
from tests.helpers.corpus_files import write_po


@pytest.mark.parametrize(("key_count", "text_count", "is_rejected"), [(10, 0, True), (3, 0, False), (10, 5, False)])
def test_catalogue_of_message_keys_is_rejected(tmp_path, key_count, text_count, is_rejected):
    originals = [f"cart.title{index}" for index in range(key_count)] + ["Your basket"] * text_count
    path = write_po(tmp_path, [("Ihr Warenkorb", original) for original in originals])
    corpus, statistics = open_corpus(str(path), ReaderOptions("en", "de")), CorpusStatistics()
    assert len(list(iterate_training_pairs(corpus, CleaningRules(), statistics))) == len(originals)
    with pytest.raises(UsageError, match=r"look like keys.*--trust_data") if is_rejected else nullcontext():
        reject_corpus_errors(corpus, statistics)
