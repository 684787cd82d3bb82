"""The spellings that `predict` takes for a category, as a pattern that both RE2 and Python's `re` read alike.

ONNX's own `StringNormalizer` would need a locale on the serving machine, and drops empty strings.
"""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

#: No character past this has a case or a compatible form, but for some ideographs.
_LAST = 0x1FFFF
_DECIMAL = re.compile(r"(-?)([0-9]+)(?:\.([0-9]+))?")
_SPACE = "[ \t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"


def padded(pattern: str) -> str:
    """Allow white space on both sides."""
    return f"{_SPACE}(?:{pattern}){_SPACE}"


def one_of(texts: Iterable[str]) -> str:
    """Match any of some texts, as they are."""
    escaped = (re.sub(r"[\x00-\x2f:-@\[-^`{-\x7f]", lambda match: f"\\x{ord(match[0]):02x}", text) for text in texts)
    return f"(?:{'|'.join(sorted(set(escaped)))})"


def spellings(category: str, decimal: str | None, is_taken: Callable[[str], bool]) -> str:
    """Match a category in other cases and Unicode forms, or with other zeros, as far as `is_taken` says they count."""
    if not (match := _DECIMAL.fullmatch(category)):
        return _letters(category, any(each != category and is_taken(each) for each in _cases(category)))
    sign, whole, part = match[1], match[2], match[3] or ""
    mark = "[.,]" if decimal == "," else r"\."
    before = sign or r"\+?" * is_taken(f"+{category}")
    if is_taken(f"{sign}0{category.removeprefix('-')}"):
        whole = f"0*{whole.lstrip('0') or '0' * (not part)}"
    if not is_taken(f"{category}0" if part else f"{category}.0"):
        return f"{before}{whole}{mark + part if part else ''}"
    return f"{before}{whole}{mark}{part.rstrip('0')}0*" if part else f"{before}{whole}(?:{mark}0*)?"


def _cases(text: str) -> list[str]:
    return [text.swapcase(), text.casefold(), text.upper(), text.title()]


def _fold(text: str, any_case: bool) -> str:
    text = unicodedata.normalize("NFKC", text)
    return text.casefold() if any_case else text


@functools.cache
def _sources(any_case: bool) -> dict[str, list[str]]:
    """Return the characters, whole or decomposed, that fold to each text."""
    sources = defaultdict[str, list[str]](list)
    for character in map(chr, range(_LAST + 1)):
        folded, decomposed = _fold(character, any_case), unicodedata.normalize("NFD", character)
        if folded != character or decomposed != character:
            sources[folded] += [character, decomposed]
    return dict(sources)


def _letters(category: str, any_case: bool) -> str:
    sources, text, pieces = _sources(any_case), _fold(category, any_case), []
    while text:
        size = next((size for size in (3, 2) if len(text) >= size and text[:size] in sources), 1)
        apart = "".join(_any_form(each, sources) for each in text[:size])
        pieces.append(apart if size == 1 else f"(?:{apart}|{one_of(sources[text[:size]])})")
        text = text[size:]
    return f"{''.join(pieces)}|{one_of([category, *_cases(category)[1:3] * any_case])}"


def _any_form(character: str, sources: dict[str, list[str]]) -> str:
    forms = {character, *sources.get(character, ())}
    single = sorted(form for form in forms if len(form) == 1 and form.isalnum())
    others = forms.difference(single)
    if not single:
        return one_of(others)
    return f"(?:[{''.join(single)}]|{one_of(others)})" if others else f"[{''.join(single)}]"
