"""Validates what users write, and puts pydantic's errors into one plain message."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from wakeline_core.errors import Refusal, quoted, suggestion


def lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list)]


class StrictModel(BaseModel):
    """This model is frozen, and refuses an unknown key by naming the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            known = {field.alias or name: field for name, field in cls.model_fields.items()}
            for key, value in data.items():
                if key not in known:
                    usual = f"unknown key {quoted(key)}. {suggestion(str(key), known)}"
                    raise ValueError(cls.explain_unknown(key) or usual)
                # pydantic would take true for the number 1.
                if isinstance(value, bool) and known[key].annotation not in (bool, bool | None):
                    raise ValueError(
                        f"{key} is {str(value).lower()}, but takes no true or false. Give it a number or a name."
                    )
        return data

    @classmethod
    def explain_unknown(cls, key: str) -> str | None:
        """Returns advice for a key that users know from elsewhere."""
        return None

    @classmethod
    def checked(cls, data: object, origin: str) -> Self:
        """Validate `data`, which came from `origin`, or raise a Refusal that lists what is wrong."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            problems = dict.fromkeys(map(_explain, error.errors()[:5]))
            raise Refusal(f"{origin}: {' '.join(problems)}") from None


def _explain(error: Mapping[str, Any]) -> str:
    # Unions add the name of the branch that was tried to the location.
    place = ".".join(
        str(part) for part in error["loc"] if "[" not in str(part) and part not in ("float", "str", "constrained-str")
    )
    if error["type"] == "missing":
        return f"{place} is missing; set it."
    if error["type"] == "value_error":
        problem = str(error["ctx"]["error"])
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"found {quoted(error['input'])}, but it should be a table of keys and values."
    else:
        problem = f"found {quoted(error['input'])}, but {error['msg'].replace('Input', 'it', 1)}."
    return f"{place}: {problem}" if place else problem
