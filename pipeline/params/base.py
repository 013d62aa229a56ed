"""What all parameter groups share."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
LocalPath = Annotated[Path, AfterValidator(Path.expanduser)]
NAME_OR_PATH = "a model's or a town's name, or else a file or folder"  # marks a field for `paths.local_paths`


def neutral(value: object) -> Any:
    """The default of a parameter that changes nothing at this value, where it also stays out of every hash.

    So adding such a parameter does not make users film, cut or encode their data again.
    """
    return Field(default=value, exclude_if=lambda given: given == value)


Location = str  # a path or a URL
# A user or a key before an @, where a secret may hold slashes; or a secret in the query.
CREDENTIALS = re.compile(
    r"://[^/\s]*@|://[^/\s]*:\S*@|://\S*[?&][\w-]*(secret|password|token|key|key_id|sig|signature)=", re.IGNORECASE
)


class Group(BaseModel):
    """A frozen group of parameters that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_credentials(cls, value: Any) -> Any:
        texts = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(text, str) and CREDENTIALS.search(text) for text in texts):
            raise ValueError("a URL must not hold credentials, which would reach git. Give them in the environment")
        return value

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Known keys: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key '{key}'. {hint}")
        return values
