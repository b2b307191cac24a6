"""What the server tells anybody. Of each answer, only the fields declared here are ever kept."""

from datetime import UTC, datetime

from pydantic import AliasPath, BaseModel, Field, FiniteFloat, field_validator


class LiveBoard(BaseModel):
    name: str
    deadline: datetime
    gpus: list[str] = Field(validation_alias="gpu_types")
    files: dict[str, str] = Field({}, validation_alias=AliasPath("task", "files"), repr=False)

    @field_validator("deadline")
    @classmethod
    def _in_utc(cls, time: datetime) -> datetime:
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)


class RankedEntry(BaseModel, coerce_numbers_to_str=True):
    """One user's best submission."""

    rank: int
    user_id: str = Field(repr=False)
    user_name: str | None = None
    submission_id: int
    submission_time: datetime
    submission_score: FiniteFloat = Field(ge=0, le=1e9)
    """In seconds."""
