"""A German-English corpus from a small seeded grammar, so that the quick start needs no download.

A model has to learn what makes the real pair hard: articles and adjectives agree in case and gender, and the German
verb moves (second after an adverb, last after a modal or a conjunction). Most synonyms are German, so that nearly
every source has one right translation.
"""

from enum import IntEnum
from functools import cache
from random import Random
from typing import NamedTuple

from hf_mlo.errors import UsageError

SPLIT_SIZES = {"train": 6000, "validation": 200, "test": 300}
_MAX_WORDS = 14
_SEED = 1

# The sentences that people try first.
_OPENING_PAIRS = [("Ein Hund.", "A dog."), ("Der Hund sieht die Katze.", "The dog sees the cat.")]


class _Case(IntEnum):
    NOMINATIVE = 0
    ACCUSATIVE = 1
    DATIVE = 2


class _Phrase(NamedTuple):
    german: str
    english: str


class _Verb(NamedTuple):
    finite: _Phrase
    infinitive: _Phrase


class _Clause(NamedTuple):
    """The parts that German reorders. `complement` is all that follows the finite verb in a main clause."""

    subject: _Phrase
    verb: _Phrase
    complement: _Phrase


def _parse_phrases(entries: str) -> list[_Phrase]:
    return [_Phrase(*entry.strip().split("=")) for entry in entries.split(",")]


def _parse_verbs(entries: str) -> list[_Verb]:
    forms = [(*german.split("/"), *english.split("/")) for german, english in _parse_phrases(entries)]
    return [
        _Verb(_Phrase(german_finite, english_finite), _Phrase(german_infinitive, english_infinitive))
        for german_finite, german_infinitive, english_finite, english_infinitive in forms
    ]


# A noun is listed with the article that shows its gender.
_PEOPLE = _parse_phrases(
    """der Mann=man, die Frau=woman, das Kind=child, der Junge=boy, das Mädchen=girl, der Vater=father,
    die Mutter=mother, der Lehrer=teacher, die Lehrerin=teacher, der Arzt=doctor, die Ärztin=doctor,
    der Freund=friend, die Freundin=friend"""
)
_ANIMALS = _parse_phrases("der Hund=dog, die Katze=cat, der Vogel=bird, das Pferd=horse, die Maus=mouse, die Kuh=cow")
_FOODS = _parse_phrases("der Apfel=apple, das Brot=bread, der Kuchen=cake, die Torte=cake, die Suppe=soup, das Ei=egg")
_TEXTS = _parse_phrases("das Buch=book, der Brief=letter, die Zeitung=newspaper")
_OBJECTS = _parse_phrases(
    """der Ball=ball, das Auto=car, der Wagen=car, das Fahrrad=bicycle, das Rad=bicycle, die Blume=flower,
    der Tisch=table, die Tasche=bag, das Bild=picture"""
)
_LOCATIONS = _parse_phrases(
    """der Garten=garden, der Park=park, das Haus=house, die Schule=school, die Stadt=city, der Wald=forest,
    die Küche=kitchen, der Laden=shop, das Geschäft=shop"""
)
_ANIMATE_NOUNS = _PEOPLE + _ANIMALS
_INANIMATE_NOUNS = _FOODS + _TEXTS + _OBJECTS
_WEAK_NOUNS = {"Junge"}  # They add -n in every case but the nominative.

_ANY_ADJECTIVES = _parse_phrases("klein=small, groß=big, alt=old, schön=beautiful, hübsch=beautiful, gut=good")
_ANIMATE_ADJECTIVES = _ANY_ADJECTIVES + _parse_phrases(
    "jung=young, glücklich=happy, froh=happy, traurig=sad, klug=clever, schlau=clever, hungrig=hungry"
)
_INANIMATE_ADJECTIVES = _ANY_ADJECTIVES + _parse_phrases("neu=new, rot=red, grün=green, blau=blue")

_INTRANSITIVE_VERBS = _parse_verbs(
    """schläft/schlafen=sleeps/sleep, spielt/spielen=plays/play, läuft/laufen=runs/run, rennt/rennen=runs/run,
    wartet/warten=waits/wait, sitzt/sitzen=sits/sit, singt/singen=sings/sing"""
)
_SEEING_VERBS = _parse_verbs("sieht/sehen=sees/see, sucht/suchen=looks for/look for, findet/finden=finds/find")
_GIVING_VERBS = _parse_verbs("gibt/geben=gives/give, schenkt/schenken=gives/give, zeigt/zeigen=shows/show")
# Each frame has verbs, their possible subjects, their possible objects, and the object's case.
_TRANSITIVE_FRAMES = [
    (_SEEING_VERBS, _ANIMATE_NOUNS, _ANIMATE_NOUNS + _INANIMATE_NOUNS, _Case.ACCUSATIVE),
    (
        _SEEING_VERBS + _parse_verbs("hört/hören=hears/hear, liebt/lieben=loves/love"),
        _ANIMATE_NOUNS,
        _ANIMATE_NOUNS,
        _Case.ACCUSATIVE,
    ),
    (
        _parse_verbs("hilft/helfen=helps/help, folgt/folgen=follows/follow"),
        _ANIMATE_NOUNS,
        _ANIMATE_NOUNS,
        _Case.DATIVE,
    ),
    (
        _parse_verbs("kauft/kaufen=buys/buy, braucht/brauchen=needs/need, benötigt/benötigen=needs/need"),
        _PEOPLE,
        _INANIMATE_NOUNS,
        _Case.ACCUSATIVE,
    ),
    (_parse_verbs("isst/essen=eats/eat"), _PEOPLE, _FOODS, _Case.ACCUSATIVE),
    (_parse_verbs("liest/lesen=reads/read, schreibt/schreiben=writes/write"), _PEOPLE, _TEXTS, _Case.ACCUSATIVE),
]
_TRANSITIVE_FRAME_WEIGHTS = [4, 4, 2, 3, 1, 2]
_MODALS = _parse_phrases("will=wants to, möchte=wants to, kann=can, muss=must")
_REPORTING_VERBS = _parse_phrases("sagt=says, weiß=knows, glaubt=thinks, denkt=thinks")
_CONJUNCTIONS = _parse_phrases("weil=because, da=because, wenn=when, obwohl=although")
_ADVERBS = _parse_phrases("heute=today, jetzt=now, nun=now, manchmal=sometimes")
_PREPOSITIONS = _parse_phrases("in=in, in=in, hinter=behind, neben=next to")
_ENGLISH_SYNONYMS = {"small": "little", "big": "large", "shop": "store"}

# By gender, then by case. The article and the adjective's ending go together.
_DEFINITE = {
    "der": [("der", "e"), ("den", "en"), ("dem", "en")],
    "die": [("die", "e"), ("die", "e"), ("der", "en")],
    "das": [("das", "e"), ("das", "e"), ("dem", "en")],
}
_INDEFINITE = {
    "der": [("ein", "er"), ("einen", "en"), ("einem", "en")],
    "die": [("eine", "e"), ("eine", "e"), ("einer", "en")],
    "das": [("ein", "es"), ("ein", "es"), ("einem", "en")],
}


def generate_synthetic_pairs(split: str) -> list[tuple[str, str]]:
    """Return the (German, English) pairs of "train", "validation" or "test". No sentence is in two splits."""
    if split not in SPLIT_SIZES:
        raise UsageError(f"The synthetic corpus has no split {split!r}. Choose from {', '.join(SPLIT_SIZES)}.")
    return list(_generate_splits()[split])


@cache
def _generate_splits() -> dict[str, list[tuple[str, str]]]:
    rng = Random(_SEED)
    splits = {}
    used_sentences: set[str] = set()
    for split, size in SPLIT_SIZES.items():
        pairs = dict(_OPENING_PAIRS if split == "train" else [])
        while len(pairs) < size:
            german, english = map(_format_sentence, _generate_sentence(rng))
            if max(len(german.split()), len(english.split())) <= _MAX_WORDS and used_sentences.isdisjoint(
                (german, english)
            ):
                pairs.setdefault(german, english)
        used_sentences.update(pairs.keys(), pairs.values())
        splits[split] = list(pairs.items())
    return splits


def _format_sentence(words: str) -> str:
    words = words.replace(" in dem ", " im ")
    return f"{words[0].upper()}{words[1:]}."


def _join_phrases(*phrases: _Phrase) -> _Phrase:
    return _Phrase(*(" ".join(filter(None, side)) for side in zip(*phrases, strict=True)))


def _generate_sentence(rng: Random) -> _Phrase:
    kind = rng.choices(["fragment", "plain", "fronted", "reported", "subordinate"], [10, 52, 12, 12, 14])[0]
    if kind == "fragment":
        return _generate_noun_phrase(rng, _ANIMATE_NOUNS + _INANIMATE_NOUNS + _LOCATIONS, _Case.NOMINATIVE)
    if kind == "plain":
        return _join_phrases(*_generate_clause(rng))
    if kind == "fronted":
        adverb, (subject, verb, complement) = rng.choice(_ADVERBS), _generate_clause(rng)
        return _Phrase(
            _join_phrases(adverb, verb, subject, complement).german,
            _join_phrases(adverb, subject, verb, complement).english,
        )
    if kind == "reported":
        main = _join_phrases(_generate_noun_phrase(rng, _PEOPLE, _Case.NOMINATIVE), rng.choice(_REPORTING_VERBS))
        conjunction = _Phrase("dass", "that")
    else:
        main, conjunction = _join_phrases(*_generate_clause(rng, is_short=True)), rng.choice(_CONJUNCTIONS)
    subject, verb, complement = _generate_clause(rng, is_short=True)
    return _Phrase(
        f"{main.german}, {_join_phrases(conjunction, subject, complement, verb).german}",
        _join_phrases(main, conjunction, subject, verb, complement).english,
    )


def _generate_clause(rng: Random, is_short: bool = False) -> _Clause:
    kind = rng.choices(["copula", "intransitive", "transitive", "giving"], [12, 25, 55, 0 if is_short else 8])[0]
    if kind == "copula":
        nouns = rng.choice([_ANIMATE_NOUNS, _INANIMATE_NOUNS + _LOCATIONS])
        subject = _generate_noun_phrase(rng, nouns, _Case.NOMINATIVE, adjective_probability=0)
        return _Clause(subject, _Phrase("ist", "is"), _choose_word(rng, _get_adjectives(nouns[0])))
    if kind == "intransitive":
        verbs, subjects, complement = (
            _INTRANSITIVE_VERBS,
            _ANIMATE_NOUNS,
            _generate_location(rng, probability=0.2 if is_short else 0.7),
        )
    elif kind == "transitive":
        verbs, subjects, objects, case = rng.choices(_TRANSITIVE_FRAMES, _TRANSITIVE_FRAME_WEIGHTS)[0]
        complement = _join_phrases(
            _generate_noun_phrase(rng, objects, case), _generate_location(rng, probability=0 if is_short else 0.2)
        )
    else:
        verbs, subjects = _GIVING_VERBS, _PEOPLE
        complement = _join_phrases(
            _generate_noun_phrase(rng, _ANIMATE_NOUNS, _Case.DATIVE),
            _generate_noun_phrase(rng, _INANIMATE_NOUNS, _Case.ACCUSATIVE),
        )
    subject, verb = _generate_noun_phrase(rng, subjects, _Case.NOMINATIVE), rng.choice(verbs)
    if rng.random() < 0.2:
        complement = _Phrase(
            _join_phrases(complement, verb.infinitive).german, _join_phrases(verb.infinitive, complement).english
        )
        return _Clause(subject, rng.choice(_MODALS), complement)
    return _Clause(subject, verb.finite, complement)


def _generate_location(rng: Random, probability: float) -> _Phrase:
    if rng.random() >= probability:
        return _Phrase("", "")
    return _join_phrases(rng.choice(_PREPOSITIONS), _generate_noun_phrase(rng, _LOCATIONS, _Case.DATIVE))


def _generate_noun_phrase(
    rng: Random, nouns: list[_Phrase], case: _Case, adjective_probability: float = 0.3
) -> _Phrase:
    entry = _choose_word(rng, nouns)
    gender, noun = entry.german.split()
    if noun in _WEAK_NOUNS and case != _Case.NOMINATIVE:
        noun += "n"
    is_definite = rng.random() < 0.6
    article, ending = (_DEFINITE if is_definite else _INDEFINITE)[gender][case]
    phrase = _Phrase(noun, entry.english)
    if rng.random() < adjective_probability:
        adjective = _choose_word(rng, _get_adjectives(entry))
        phrase = _join_phrases(_Phrase(adjective.german + ending, adjective.english), phrase)
    indefinite_article = "an" if phrase.english[0] in "aeiou" else "a"
    return _join_phrases(_Phrase(article, "the" if is_definite else indefinite_article), phrase)


def _get_adjectives(noun: _Phrase) -> list[_Phrase]:
    return _ANIMATE_ADJECTIVES if noun in _ANIMATE_NOUNS else _INANIMATE_ADJECTIVES


def _choose_word(rng: Random, entries: list[_Phrase]) -> _Phrase:
    german, english = rng.choice(entries)
    return _Phrase(german, _ENGLISH_SYNONYMS.get(english, english) if rng.random() < 0.2 else english)
