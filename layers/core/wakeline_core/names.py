"""Matches the names of columns with a job's own spelling, and with what such a column is usually called."""

import re
import unicodedata
from collections.abc import Iterable

_IGNORED = "[\\s_\ufeff]"


def loosely(name: str) -> str:
    """Letter case, spaces and underscores do not tell names apart."""
    return re.sub(_IGNORED, "", unicodedata.normalize("NFKC", name)).lower()


def loosely_sql(text: str) -> str:
    return f"lower(regexp_replace(nfc_normalize({text}), '{_IGNORED}', '', 'g'))"


def spelling(name: str, known: Iterable[str]) -> str | None:
    """Returns how a file spells a name, if it has it once."""
    known = list(known)
    alike = [name] if name in known else [other for other in known if loosely(other) == loosely(name)]
    return alike[0] if len(alike) == 1 else None


def words_of(name: str) -> str:
    """Returns a name in lower case, with a space wherever a sign or a capital parts them."""
    return " ".join(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).strip().lower()


def unnumbered(name: str) -> str:
    """Returns a name less the number that tells a repeated name from its twin."""
    return re.sub(r"(?<=\S) \(column \d+\)$", "", name)


def called(usual: Iterable[str], names: Iterable[str]) -> list[str]:
    """Returns those that fit the first of the `usual` names that any fits. Each is a pattern for a name's words."""
    words = {name: words_of(unnumbered(name)) for name in names}
    for pattern in usual:
        fits = re.compile(pattern.replace("_", " ?")).fullmatch
        if found := [name for name, own in words.items() if fits(own) or fits(own.replace(" ", ""))]:
            return found
    return []
