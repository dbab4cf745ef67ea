"""What the bodies of requests and replies are built from."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

Label = Annotated[str, Field(max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$")]
Count = Annotated[int, Field(ge=1, le=10**9)]


class RequestBody(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class ReplyBody(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow", use_attribute_docstrings=True)
