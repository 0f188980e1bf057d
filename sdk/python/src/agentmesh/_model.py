"""What the generated types have in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, GetPydanticSchema

OR_ANY_STRING = GetPydanticSchema(lambda _, schema_of: schema_of(str))
"""Lets a Literal take other strings at run time, since a later release may add a status or a reason."""


class Model(BaseModel):
    """An object of the protocol. It takes its members under their Python names, or under the protocol's."""

    model_config = ConfigDict(
        frozen=True,
        validate_by_name=True,
        serialize_by_alias=True,
        # A reply keeps the members of a later release. In a request, the mesh refuses one that it does not know.
        extra="allow",
        # JSON would have null for these, which for a budget means no limit.
        allow_inf_nan=False,
        # The input may hold a secret.
        hide_input_in_errors=True,
    )

    def to_dict(self) -> dict[str, Any]:
        """Return the object as the protocol has it, ready for json.dumps."""
        return self.model_dump(mode="json", exclude_none=True)

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        return [(name, value) for name, value in super().__repr_args__() if value is not None]


class LogEntry(Model):
    """An event of a turn's log."""

    @property
    def text(self) -> str:
        """What the event adds to its turn's text, which for most events is nothing."""
        return ""
