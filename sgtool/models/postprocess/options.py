"""The caller's options for postprocessing."""

from dataclasses import dataclass

from sgtool.errors import SgtoolError
from sgtool.models.config import DEFAULT_TOP


@dataclass(frozen=True)
class PostProcessOptions:
    """Selects the relations and objects of a graph. The field names are keys in resume journals.

    Attributes:
        top: Maximum number of relations.
        min_score: Minimum relation score. None uses the model's, which rises with each kept relation.
        per_pair: Maximum number of predicates per ordered pair; None for no limit.
        tidy: Whether to remove duplicate objects and inconsistent relations, and to order by salience.
            None enables it unless `min_score` is 0.
        min_object_score: Minimum object score. None uses the model's.

    Raises:
        SgtoolError: If a value is out of range.
    """

    top: int = DEFAULT_TOP
    min_score: float | None = None
    per_pair: int | None = 1
    tidy: bool | None = None
    min_object_score: float | None = None

    def __post_init__(self) -> None:
        if self.top < 0:
            raise SgtoolError(f"`top={self.top}` is out of range; use 0 or more")
        if self.per_pair is not None and self.per_pair < 1:
            raise SgtoolError(f"`per_pair={self.per_pair}` is out of range; use 1 or more")
        for name, score in (("min_score", self.min_score), ("min_object_score", self.min_object_score)):
            if score is not None and not 0 <= score <= 1:
                raise SgtoolError(f"`{name}={score}` is out of range; use 0 to 1")

    @property
    def is_tidy_enabled(self) -> bool:
        """The value of `tidy` with its default resolved."""
        return self.min_score != 0 if self.tidy is None else self.tidy
