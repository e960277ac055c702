"""Columns that say whether a value can be trusted: whose they are, and which of their entries mean no."""

import re
from collections.abc import Collection, Sequence

from wakeline.logs.formats.numerals import FALSE_WORDS, TRUE_WORDS
from wakeline_core.names import loosely, unnumbered, words_of

MOST_CODES = 64
_GOOD, _BAD = "(is ?)?(good|valid)", "(is ?)?(bad|invalid|questionable)"
_WORD = f"(opc ?|data ?)?(quality|qualität|qual|validity|status)( ?(code|flag|string|detail))?|q|{_GOOD}|{_BAD}"
_SAYS_GOOD = re.compile(r"good|valid|ok\b|gut|normal", re.I)
_SAYS_BAD = re.compile(
    r"\W*(\d+\W+)?(bad|invalid|uncertain|questionable|doubtful|suspect|stale|schlecht)|not? ?(good|valid)", re.I
)
_SAYS_FAULT = re.compile(r".*(fail|error|fault|time ?out|no data|not connected|offline|out of service)", re.I)


def quality_parts(name: str) -> tuple[str, str] | None:
    """Whose quality it is, if the name says, and the word for it."""
    words = words_of(unnumbered(name))
    match = re.fullmatch(f"(?:(?P<owner>.+?) )??(?P<word>{_WORD})", words)
    match = match or re.fullmatch("(?P<word>quality|validity) (?P<owner>.+)", words)
    return (match["owner"] or "", match["word"]) if match else None


def qualities_of(name: str, columns: Sequence[str]) -> dict[str, bool]:
    """The columns that vouch for one, and whether each is its own and not the whole row's."""
    own = words_of(name)
    own_names = {loosely(own), loosely(own.removesuffix("value"))} - {""}
    found, parts = {}, {column: part for column in columns if (part := quality_parts(column))}
    bare = [part[1] for part in parts.values() if not part[0]]
    for column, (owner, word) in parts.items():
        if owner or bare.count(word) > 1:
            left = (other for other in reversed(columns[: columns.index(column)]) if other not in parts)
            if loosely(owner) in own_names if owner else next(left, None) == name:
                found[column] = True
        else:
            found[column] = False
    return found


def bad_entries(name: str, entries: Sequence[str], is_own: bool, good: Collection[str] | None) -> list[str] | None:
    """None where the codes do not explain themselves. A status may be a pump's, so it must read like a quality."""
    word = (quality_parts(name) or ("", ""))[1]
    if good is not None:
        known = {loosely(text).removesuffix(".0") for text in good}
        bad = [text for text in entries if loosely(text).removesuffix(".0") not in known]
        return bad if len(bad) < len(entries) else []
    if re.fullmatch(f"{_GOOD}|{_BAD}|validity", word):
        against = (*TRUE_WORDS, "1", "-1") if re.fullmatch(_BAD, word) else (*FALSE_WORDS, "0")
        return [text for text in entries if text.lower() in against or _SAYS_BAD.match(text)]
    codes = {text: code for text in entries if (code := _code(text)) is not None}
    is_quality = is_own and "qual" in word
    if any(code >> 30 for code in codes.values()):  # OPC UA: the top two bits.
        return [text for text, code in codes.items() if code >> 30]
    if any(code & 0xFF in (192, 216) for code in codes.values()):  # OPC DA: the top two of the low byte.
        return [text for text, code in codes.items() if code & 192 != 192]
    if is_quality and {text.lower() for text in entries} <= {"true", "false"}:
        return [text for text in entries if text.lower() == "false"]
    bad = [text for text in entries if _SAYS_BAD.match(text) or (is_own and _SAYS_FAULT.match(text))]
    if is_quality and any(map(_SAYS_GOOD.match, entries)):
        return [text for text in entries if not _SAYS_GOOD.match(text) and text not in codes]
    return None if is_quality and not bad and len(entries) > 1 else bad


def _code(text: str) -> int | None:
    if re.fullmatch(r"0x[0-9a-f]{1,8}|-?[0-9]{1,10}(\.0)?", text, re.I):
        code = int(text, 16) if "x" in text.lower() else int(float(text))
        return code % 2**32 if code >= 0 or code < -(2**30) else None
    return None
