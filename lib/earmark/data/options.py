"""What a recipe may say about reading the data. Nothing needs saying for the usual layouts."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from earmark.inference.text import join, split

GROUP_COLUMNS = (
    *("freesound_id", "src_file", "fsID", "group", "group_id", "source_id", "source_file"),
    *("recording_id", "video_id", "session_id", "speaker_id", "speaker"),
)


class Settings(BaseModel):
    """A part of a recipe, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Columns(Settings):
    """Headers of the labels table. None finds a column by its usual names; "" ignores it.

    With `group` as "", no group is looked for elsewhere either. With `start` as "", no file is
    read as annotations. `header` names the columns of annotation files that have no header row.
    `times_from` says whether a Raven table's times count from the start of each file, or run on
    through the folder.
    """

    fname: str | None = None
    label: str | None = None
    verified: str | None = None
    fold: str | None = None
    group: str | None = None
    start: str | None = None
    end: str | None = None
    split: str | None = None
    header: str | None = None
    times_from: Literal["file", "folder"] | None = None

    @field_validator("label", mode="before")
    @classmethod
    def _several_targets(cls, value: object) -> object:
        return join(value) if isinstance(value, list) else value


class DataOptions(Settings):
    columns: Columns = Field(default_factory=Columns)
    pattern: str | None = None
    multilabel: bool | None = None
    target: Literal["number", "classes"] | None = None
    metadata: list[str] = Field(default_factory=list)
    level: Literal["robust", "recorded"] = "robust"
    noisy: bool = False
    corrections: str | None = None
    exclusions: str | None = None
    reviews: list[str] = Field(default_factory=list)
    reviewed_audio: list[str] = Field(default_factory=list)

    @field_validator("metadata", mode="before")
    @classmethod
    def _names(cls, value: object) -> object:
        return split(value) if isinstance(value, str) else value or []

    @field_validator("reviews", "reviewed_audio", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return [value] if isinstance(value, str) and value else value or []
