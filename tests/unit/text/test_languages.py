from itertools import product
from string import ascii_lowercase

import pytest

from hf_mlo.text.languages import get_primary_language

# The normalization that saved runs depend on. Each entry is a two-letter code, then its aliases.
STORED_CODES = """
aa:aar ab:abk ae:ave af:afr ak:aka am:amh an:arg ar:ara:arb as:asm av:ava ay:aym:ayr az:aze:azj ba:bak be:bel bg:bul
bi:bis bm:bam bn:ben bo:bod:tib br:bre bs:bos ca:cat ce:che ch:cha co:cos cr:cre cs:ces:cze cu:chu cv:chv cy:cym:wel
da:dan de:deu:ger dv:div dz:dzo ee:ewe el:ell:gre en:eng eo:epo es:spa et:est:ekk eu:eus:baq fa:fas:per:pes ff:ful:fuv
fi:fin fj:fij fo:fao fr:fra:fre fy:fry ga:gle gd:gla gl:glg gn:grn:gug gu:guj gv:glv ha:hau he:heb:iw hi:hin ho:hmo
hr:hrv ht:hat hu:hun hy:hye:arm hz:her ia:ina id:ind:in ie:ile ig:ibo ii:iii ik:ipk io:ido is:isl:ice it:ita iu:iku
ja:jpn jv:jav ka:kat:geo kg:kon ki:kik kj:kua kk:kaz kl:kal km:khm kn:kan ko:kor kr:kau:knc ks:kas ku:kur:kmr kv:kom
kw:cor ky:kir la:lat lb:ltz lg:lug li:lim ln:lin lo:lao lt:lit lu:lub lv:lav:lvs mg:mlg:plt mh:mah mi:mri:mao
mk:mkd:mac ml:mal mn:mon:khk mr:mar ms:msa:may:zsm mt:mlt my:mya:bur na:nau nb:nob nd:nde ne:nep:npi ng:ndo nl:nld:dut
nn:nno no:nor nr:nbl nv:nav ny:nya oc:oci oj:oji om:orm:gaz or:ori:ory os:oss pa:pan pi:pli pl:pol ps:pus:pbt pt:por
qu:que:quy rm:roh rn:run ro:ron:rum ru:rus rw:kin sa:san sc:srd sd:snd se:sme sg:sag sh:hbs si:sin sk:slk:slo sl:slv
sm:smo sn:sna so:som sq:sqi:alb:als sr:srp ss:ssw st:sot su:sun sv:swe sw:swa:swh ta:tam te:tel tg:tgk th:tha ti:tir
tk:tuk tl:tgl tn:tsn to:ton tr:tur ts:tso tt:tat tw:twi ty:tah ug:uig uk:ukr ur:urd uz:uzb:uzn ve:ven vi:vie vo:vol
wa:wln wo:wol xh:xho yi:yid:ydd:ji yo:yor za:zha zh:zho:chi:cmn zu:zul
"""


@pytest.mark.parametrize(
    ("expected", "codes"),
    [
        ("zh", ["zh", "zh_CN", "zh-Hans", "zh-Hant-TW", "zho_Hans", "cmn", "chi"]),
        ("de", ["deu_Latn", "de_DE", "DE", "ger", " de ", "de_DE.UTF-8", "de@euro"]),
        ("pt", ["pt_BR", "por"]),
        ("en", ["en_XX", "eng"]),
        ("ar", ["arb_Arab", "ara"]),
        ("ja", ["jpn_Jpan", "ja_XX"]),
        ("yue", ["yue_Hant", "YUE"]),
        ("source", ["source"]),
    ],
)
def test_get_primary_language_normalizes_equivalent_codes(expected, codes):
    assert {get_primary_language(code) for code in codes} == {expected}


def test_babel_aliases_do_not_change_stored_languages():
    expected = {alias: entry[:2] for entry in STORED_CODES.split() for alias in entry.split(":")[1:]}
    codes = ("".join(letters) for length in (2, 3) for letters in product(ascii_lowercase, repeat=length))
    assert {code: language for code in codes if (language := get_primary_language(code)) != code} == expected
