"""How a decision calls a hook. One without effects is an observation, and one with effects is a step."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from capyard.api.hooks import A, Hook, Q, Response, RetryResponse, Role
from capyard.engine.context import StepContext
from capyard.engine.observations import Known, Observation, ObservationContext, StepResult, Unknown
from capyard.engine.steps import Step
from capyard.engine.view import View
from capyard.hooks import protocol
from capyard.hooks.protocol import NoAnswer, Refused
from capyard.hooks.registry import Handler
from capyard.kube.objects import Resource

log = logging.getLogger(__name__)

ANSWER_LASTS = 600
"""The seconds after which an extension is asked the same question again."""
_LONGEST_RETRY = 16


@dataclass(frozen=True)
class Answer(Observation[A]):
    """What a handler answers to one request that has no effect."""

    handler: Handler
    hook: Hook[Any, A]
    body: bytes = field(repr=False)

    async def read(self, context: ObservationContext) -> A:
        return await protocol.send(context.environment, self.handler, self.hook, self.body)

    def lasts(self, value: A) -> float:
        return ANSWER_LASTS

    @property
    def group(self) -> Hashable:
        return self.handler.server


def ask(view: View, handler: Handler, hook: Hook[Q, A], request: Q) -> Known[A] | Unknown:
    """A handler's answer to a hook without effects.

    It is Unknown while the handler fails, whatever its failure policy: an empty answer would replace Machines.
    """
    assert hook.role is Role.QUESTION, "a hook with effects must be a step"
    return view.observe(Answer(handler, hook, protocol.encode(handler, hook, request)))


class Reply(NamedTuple):
    """What all the handlers of a hook have answered together."""

    retry_after: int = 0
    """The seconds until the next call. 0 if the hook has passed."""
    message: str = ""
    failures: int = 0
    """How many calls in a row have failed."""
    down: str = ""
    """The extension that did not answer, if that was the failure."""


@dataclass(frozen=True)
class LastReply(StepResult[Reply]):
    """The reply to the last call of a hook for one object, on one occasion."""

    uid: str
    hook: str
    about: str
    handlers: tuple[Handler, ...]


@dataclass(frozen=True)
class CallHook(Step):
    """Calls each handler in turn, up to the first that fails. The lowest `retryAfterSeconds` but 0 counts."""

    topic: LastReply
    hook: Hook[Any, Any]
    request: Any = field(repr=False)
    failures: int = 0

    is_irreversible = True

    async def perform(self, io: StepContext) -> None:
        io.release_worker()
        responses = []
        for handler in self.topic.handlers:
            try:
                responses.append(await self._response(io, handler))
            except (NoAnswer, Refused) as error:
                log.warning("Cannot %s: %s", self.why, error)
                delay, silent = min(2**self.failures, _LONGEST_RETRY), isinstance(error, NoAnswer)
                io.keep(self.topic, Reply(delay, str(error), self.failures + 1, handler.config if silent else ""))
                return
        delays = [each.retry_after_seconds for each in responses if isinstance(each, RetryResponse)]
        delay = min((max(each, 1) for each in delays if each), default=0)
        message = ", ".join(protocol.shortened(each.message) for each in responses if each.message)
        io.keep(self.topic, Reply(min(delay, 2**31), message))

    async def _response(self, io: StepContext, handler: Handler) -> Response:
        try:
            response: Response = await protocol.exchange(io.environment, handler, self.hook, self.request)
        except NoAnswer as error:
            # An update that was never made must not count as done.
            if not handler.is_optional or self.hook.role is not Role.LIFECYCLE:
                raise
            log.warning("Going on, since the failure policy is Ignore: %s", error)
            return Response()
        return response


class Call(NamedTuple):
    """Where the call of a hook with effects stands."""

    passed: bool = False
    steps: Sequence[Step] = ()
    """They may take long, so they go last in a chain."""
    wake_at: datetime | None = None
    blocking: str | None = None
    """The handlers' message, which may be empty, if they last asked to wait."""
    failure: str = ""
    down: str = ""
    """The extension that does not answer, if that is the failure."""


def call(
    view: View,
    now: datetime,
    obj: Resource,
    hook: Hook[Q, Any],
    handlers: Sequence[Handler],
    request: Q,
    about: str = "",
) -> Call:
    """Calls a hook with effects until it passes. `about` tells one occasion from the next, such as by its versions.

    Delivery is at least once: that it has passed is forgotten as soon as a decision no longer asks.
    """
    if not handlers:
        return Call(passed=True)
    topic = LastReply(obj.metadata.uid, hook.name, about, tuple(handlers))
    why = f"call {hook.name}{f' {about}' if about and hook.role is Role.LIFECYCLE else ''} for {obj.kind} {obj.name}"
    last = view.observe(topic)
    if isinstance(last, Unknown) or (reply := last.value) is None:
        return Call(steps=[CallHook(topic, hook, request, why=why)])
    if not reply.retry_after:
        return Call(passed=True)
    waiting = Call(failure=reply.message, down=reply.down) if reply.failures else Call(blocking=reply.message)
    # A decision's time has whole seconds.
    due = (last.at + timedelta(seconds=reply.retry_after, microseconds=999_999)).replace(microsecond=0)
    if now < due:
        return waiting._replace(wake_at=due)
    return waiting._replace(steps=[CallHook(topic, hook, request, reply.failures, why=why)])
