"""Finds columns that say whether a value can be trusted: whose they are, and which of their entries mean no."""

import re
from collections.abc import Collection, Mapping, Sequence

from wakeline.logs.formats.numerals import FALSE_WORDS, TRUE_WORDS
from wakeline_core.errors import Refusal, listed, quoted
from wakeline_core.names import called, loosely, unnumbered, words_of

MOST_CODES = 64  # A column with more different values is no quality.
_GOOD, _BAD = "(is ?)?(good|valid|gültig)", "(is ?)?(bad|invalid|questionable)"
_QUALITY = "quality|qualit[äa]e?t|qualit[éeà]|calidad|kwaliteit|güte|qual|integrity"
_WORD = f"(opc ?|data ?)?({_QUALITY}|validity|status)( ?(code|flag|string|detail|text|name|status))?|qc?|{_GOOD}|{_BAD}"
_VAGUE = "state|zustand|flags?|ok"  # A quality only if its entries are OPC's words.
_SURELY_GOOD = re.compile(r"good|(gut|bon|bonne|buen[ao]|buon[ao]|goed)\b", re.I)
_SAYS_GOOD = re.compile(rf"{_SURELY_GOOD.pattern}|valid|ok\b|normal", re.I)
_SAYS_BAD = re.compile(
    r"\W*(\d+\W+)?(bad|invalid|uncertain|questionable|doubtful|suspect|stale|unreliable|schlecht|ungültig)"
    r"|not? ?(good|valid)",
    re.I,
)
_SAYS_FAULT = re.compile(r".*(fail|error|fault|time ?out|no data|not connected|offline|out of service|\{down)", re.I)


def quality_parts(name: str, word: str = _WORD) -> tuple[str, str] | None:
    """Returns whose quality it is, if the name says, and the word for it."""
    words = words_of(unnumbered(name))
    match = re.fullmatch(rf"(?:(?P<owner>.+?) )??(?P<word>{word})", words)
    match = match or re.fullmatch(rf"(?P<owner>)(?P<word>{_QUALITY}|status) ?\d+", words)  # A repeat, numbered.
    match = match or re.fullmatch("(?P<word>quality|validity|status) (of )?(?P<owner>.+)", words)
    return (match["owner"] or "", match["word"]) if match else None


def quality_columns(columns: Sequence[str], sample: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, str]]:
    def parts_of(column: str) -> tuple[str, str] | None:
        cells = sample.get(column, ())[:100]
        if not (any(map(_SURELY_GOOD.match, cells)) or 2 * list(cells).count("192") > len(cells)):
            return quality_parts(column)
        # Q is also a flow, so only such entries make it a quality where it leads a name, or is run on to one.
        lettered = re.fullmatch("q ?(.+)|(.+?)q", words_of(column))
        return quality_parts(column, f"{_WORD}|{_VAGUE}") or (lettered and (lettered[1] or lettered[2], "q"))

    return {column: parts for column in columns if (parts := parts_of(column))}


def qualities_of(name: str, columns: Sequence[str], parts: Mapping[str, tuple[str, str]]) -> dict[str, bool]:
    """Returns the columns that vouch for one, and whether each is its own and not that of a whole row or loop."""
    own = words_of(re.sub(r"(?<=\S) *(\[.*\]|\(.*\))$", "", name))  # Less its unit.
    own_names = {loosely(words_of(name)), loosely(own), loosely(re.sub(r"(value|\bpv)$", "", own))} - {""}
    found, known = {}, {loosely(words_of(column)) for column in columns}
    bare = [column for column, (owner, _) in parts.items() if not owner]
    for column, (owner, word) in parts.items():
        places = [columns.index(other) for other in bare if parts[other][1] == word]
        if owner:
            if loosely(owner) in own_names:
                found[column] = not words_of(column).startswith("status")
            elif own.startswith(f"{owner} ") and loosely(owner) not in known and "status" not in word:
                found[column] = False
        elif len(places) > 1:
            leads = not places[0] or called([".*(time|date|zeit|stamp).*"], [columns[places[0] - 1]])
            place = columns.index(column)
            beside = columns[place:] if leads and columns[-1] not in parts else columns[:place][::-1]
            if next((other for other in beside if other not in parts), None) == name:
                found[column] = True
        else:
            found[column] = False
    return found


def bad_entries(name: str, entries: Sequence[str], is_own: bool, good: Collection[str] | None) -> list[str] | None:
    """Returns the entries that mean a bad value, or None where the codes do not explain themselves. A status may be a
    pump's, so it must read like a quality.
    """
    word = (quality_parts(name) or ("", ""))[1]
    if good is not None:
        known = {loosely(text).removesuffix(".0") for text in good}
        bad = [text for text in entries if loosely(text).removesuffix(".0") not in known]
        return bad if len(bad) < len(entries) else []
    codes = {text: code for text in entries if (code := _code(text)) is not None}
    if any(code >> 30 for code in codes.values()):  # OPC UA: the top two bits.
        return [text for text, code in codes.items() if code >> 30]
    if any(code & 0xFF in (192, 216) for code in codes.values()):
        # OPC DA: the top two of the low byte. Ignition's faults, such as 500, set those too, with no known substatus.
        return [t for t, code in codes.items() if code & 192 != 192 or (code > 255 and code & 252 not in (192, 216))]
    if re.fullmatch(f"{_GOOD}|{_BAD}|validity", word):
        against = (*TRUE_WORDS, "1", "-1") if re.fullmatch(_BAD, word) else (*FALSE_WORDS, "0")
        return [text for text in entries if text.lower().removesuffix(".0") in against or _SAYS_BAD.match(text)]
    is_quality = is_own and bool(re.search(_QUALITY, word))
    if (is_quality or (is_own and word == "q")) and {text.lower() for text in entries} <= {"true", "false"}:
        return [text for text in entries if text.lower() == "false"]
    bad = [text for text in entries if _SAYS_BAD.match(text) or (is_own and _SAYS_FAULT.match(text))]
    if is_own and any(map((_SAYS_GOOD if is_quality else _SURELY_GOOD).match, entries)):
        return [text for text in entries if not _SAYS_GOOD.match(text) and text not in codes]
    return None if is_quality and not bad and len(entries) > 1 else bad


def distrusted(
    table: str, vouching: Mapping[str, bool], entries: Mapping[str, list[str]], good: Collection[str] | None
) -> dict[str, list[str]]:
    """Returns the bad entries of each of a value's quality columns. One that explains itself speaks for the others."""
    found = {name: bad_entries(name, entries[name], is_own, good) for name, is_own in vouching.items()}
    if not any(found.values()) and (unclear := next((name for name, bad in found.items() if bad is None), None)):
        raise Refusal(
            f"{table}: {quoted(unclear)} holds {listed(entries[unclear])}, and nothing tells which mark a "
            "good value. List those in [logs] good_quality, or give [] if it is no quality."
        )
    return {name: bad for name, bad in found.items() if bad}


def _code(text: str) -> int | None:
    if re.fullmatch(r"0x[0-9a-f]{1,8}|-?[0-9]{1,10}(\.0)?", text, re.I):
        code = int(text, 16) if "x" in text.lower() else int(float(text))
        return code % 2**32 if code >= 0 or code < -(2**30) else None
    return None
