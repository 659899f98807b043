"""The percentage of the sources' placeholders and glossary terms that the translations preserve."""

from collections import Counter
from collections.abc import Iterable

from hf_mlo.inference.glossary import Glossary, find_missing_terms
from hf_mlo.inference.span_checks import count_placeholders
from hf_mlo.metrics.scores import Score


def compute_preservation_rates(
    sources: Iterable[str], translations: Iterable[str], glossary: Glossary | None
) -> dict[str, Score]:
    """Return the percentage for `placeholders` and, if there is a `glossary`, for `terms`.

    A rate is omitted if the sources have nothing to preserve. A duplicated placeholder counts as not preserved.
    """
    preserved_counts: Counter[str] = Counter()
    total_counts = {"placeholders": 0} if glossary is None else {"placeholders": 0, "terms": 0}
    for source, translation in zip(sources, translations, strict=True):
        expected, actual = count_placeholders(source), count_placeholders(translation)
        total_counts["placeholders"] += expected.total()
        for placeholder, count in expected.items():
            preserved_counts["placeholders"] += max(0, count - abs(count - actual[placeholder]))
        if glossary is not None:
            terms = glossary.find_target_terms(source)
            total_counts["terms"] += len(terms)
            preserved_counts["terms"] += len(terms) - len(find_missing_terms(terms, translation))
    return {
        name: Score(100 * preserved_counts[name] / total, f"kept:{preserved_counts[name]}|of:{total}")
        for name, total in total_counts.items()
        if total
    }
