"""The requests and verdicts of admission webhooks. `webhook` serves them over HTTP."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from capyard.kube.objects import GroupKind, Json, Model

_LEADS = {
    "FieldValueInvalid": "Invalid value",
    "FieldValueRequired": "Required value",
    "FieldValueForbidden": "Forbidden",
    "FieldValueDuplicate": "Duplicate value",
}


class UserInfo(Model):
    username: str = ""


class Request(Model):
    """An AdmissionRequest. `object` is None in a DELETE, `old_object` in a CREATE, and a generated `name` is empty."""

    uid: str = ""
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    namespace: str = ""
    name: str = ""
    user_info: UserInfo = UserInfo()
    object: Json | None = None
    old_object: Json | None = None
    dry_run: bool = False
    options: Json | None = None
    """The request's CreateOptions, UpdateOptions or DeleteOptions."""


class Refusal(NamedTuple):
    """The Status that the API server passes on to its client."""

    code: int
    reason: str
    message: str
    details: Json | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    """Admits the request, with any JSON patch operations, unless there is a refusal."""

    refusal: Refusal | None = None
    patches: Sequence[Json] = ()
    warnings: Sequence[str] = ()


Handler = Callable[[Request], Awaitable[Verdict]]


class FieldError(NamedTuple):
    """One cause of an `Invalid` status, in the form that the API server gives its own."""

    field: str
    reason: str
    detail: str

    @property
    def message(self) -> str:
        return f"{_LEADS[self.reason]}: {self.detail}"

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


def invalid(field: str, value: object, detail: str) -> FieldError:
    """An error for a field's value. The value is shown to the client and may be logged, so it must not be a secret."""
    return FieldError(field, "FieldValueInvalid", f"{msgspec.json.encode(value).decode()}: {detail}")


def required(field: str, detail: str) -> FieldError:
    return FieldError(field, "FieldValueRequired", detail)


def forbidden(field: str, detail: str) -> FieldError:
    return FieldError(field, "FieldValueForbidden", detail)


def invalid_object(kind: GroupKind, name: str, errors: Sequence[FieldError]) -> Refusal:
    """Refuses an object for all its errors at once."""
    listed = str(errors[0]) if len(errors) == 1 else f"[{', '.join(map(str, errors))}]"
    causes = [{"field": error.field, "reason": error.reason, "message": error.message} for error in errors]
    details = {"group": kind.group, "kind": kind.kind, "name": name, "causes": causes}
    return Refusal(422, "Invalid", f'{kind.kind}.{kind.group} "{name}" is invalid: {listed}', details)
