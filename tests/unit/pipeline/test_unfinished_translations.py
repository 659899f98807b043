import numpy as np

from hf_mlo.pipeline.evaluation.unfinished_translations import count_unfinished, warn_about_unfinished


def test_loops_and_truncated_translations_get_one_warning_each(caplog):
    periodic, distinct = [1, 2, 3] * 6, list(range(1, 19))
    output_ids = np.array([periodic, distinct, distinct, periodic, [1, 2] + [0] * 16])
    counts = count_unfinished(output_ids, (output_ids > 0).sum(axis=1), np.array([15, 5, 15, 18, 2]))
    warn_about_unfinished({"dev": counts, "test": counts._replace(looping=0)}, "max_target_length")
    loop_message, truncation_message = caplog.messages
    assert "loop until the limit of 19 tokens: 2 of 5 in dev." in loop_message
    assert "max_target_length" not in loop_message
    assert "2 of 5 in dev, 2 of 5 in test. To finish them, raise --max_target_length." in truncation_message
