"""Why a step is taken, in a form that conditions, Events and previews can all use."""

from typing import Any, NamedTuple


class Difference(NamedTuple):
    """A field that asks for something other than what there is."""

    field: str
    old: Any = ""
    new: Any = ""
    private: bool = False
    """The values may be too long or too secret for a condition or a log."""

    def __str__(self) -> str:
        if self.private or not (self.old or self.new):
            return f"{self.field} has changed"
        return f"{self.field} has changed from {self.old or 'nothing'} to {self.new or 'nothing'}"


REPLICAS = Difference("spec.replicas")
