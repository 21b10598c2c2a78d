"""Results that read both as arrays and as a list of features, such as genes or islands."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from gpukern.cached import cached_property

Feature = TypeVar("Feature")


class Features(Sequence[Feature]):
    """A dataclass whose first fields are arrays, which reads as a sequence of named tuples of those fields."""

    row: ClassVar[Any]
    __dataclass_fields__: ClassVar[dict[str, Any]]
    records: Any

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, key: Any) -> Any:
        return self._rows[key]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary()}>"

    @abstractmethod
    def summary(self) -> str: ...

    @cached_property
    def _rows(self) -> list[Feature]:
        names = list(self.__dataclass_fields__)[: len(self.row._fields)]
        return list(map(self.row, *(getattr(self, name).tolist() for name in names)))
