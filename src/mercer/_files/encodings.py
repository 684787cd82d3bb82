"""Name the encoding of a text."""

import json
import re
from dataclasses import dataclass

WESTERN = "cp1252"
#: What spreadsheets and databases still export besides Unicode, and what people call each.
_CODE_PAGES = {f"cp{page}": f"Windows-{page}" for page in (874, *range(1250, 1257))} | {
    "koi8-r": "KOI8-R",
    "gb18030": "GB 18030",
    "big5hkscs": "Big5",
    "cp932": "Shift JIS",
    "euc_jis_2004": "EUC-JP",
    "euc_kr": "EUC-KR",
}
#: A table is mostly digits and ASCII, which would drown the words that tell. A lone sign tells nothing.
_WORD = re.compile(rb"[A-Za-z\x80-\xff][@-z\x80-\xff]+")
_MOST_WORDS = 2000
#: A few accents fit many code pages about equally. Another must beat Windows-1252 by this factor and this margin.
_FACTOR, _MARGIN = 2, 0.02


@dataclass(frozen=True)
class Encoding:
    """A codec's name, and what to tell the user if it is a guess."""

    codec: str
    note: str = ""


def unicode_form(head: bytes) -> str:
    """Tell UTF-8, UTF-16 and UTF-32 apart, with or without a byte-order mark."""
    return json.detect_encoding(head)


def detect(head: bytes) -> Encoding:
    """Return the encoding of a text that starts so. UTF-8 with a few bad bytes is still UTF-8."""
    if (form := unicode_form(head)) != "utf-8" or head.isascii():
        return Encoding(form)
    sound = head.decode(errors="ignore")
    if len(sound) - len(sound.encode("ascii", "ignore")) >= len(head) - len(sound.encode()):
        return Encoding(form)
    import chardet

    words = [word for word in dict.fromkeys(_WORD.findall(head)) if not word.isascii()][:_MOST_WORDS]
    found = chardet.detect_all(
        b" ".join(words),
        ignore_threshold=True,
        include_encodings=_CODE_PAGES,
        compat_names=False,
        empty_input_encoding=WESTERN,
    )
    scores = {str(each["encoding"]): each["confidence"] for each in found if each["encoding"] in _CODE_PAGES}
    codec = best = max(scores, key=lambda codec: scores[codec], default=WESTERN)
    if scores.get(best, 0) <= _FACTOR * scores.get(WESTERN, 0) + _MARGIN:
        codec = WESTERN
    rival = f", which may be {best}" * (best != codec)
    return Encoding(
        codec,
        f"The text is not UTF-8, and is read as {_CODE_PAGES[codec]}. If it looks garbled, give its encoding{rival}.",
    )
