"""Declares how a user's tables are written, for what a file cannot tell itself."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from wakeline_core.errors import quoted
from wakeline_core.job.strict import StrictModel, lower_case


def _is_encoding(name: str) -> str:
    try:
        b"a".decode(name, errors="replace")
    except LookupError:
        raise ValueError(f'{quoted(name)} is no encoding. Name one as in "cp1251" or "shift_jis".') from None
    return codecs.lookup(name).name


class Dialect(StrictModel):
    decimal: Literal[".", ","] | None = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], BeforeValidator(lower_case)] | None = None
    separator: str | None = Field(None, min_length=1, max_length=1, pattern='[^"\\r\\n]')
    encoding: Annotated[str, AfterValidator(_is_encoding)] | None = None
