"""Go templates that users write, run with limits on their work and with no way to call into Python."""

import re
from collections.abc import Mapping

_MAX_LENGTH = 1 << 20
# gotpl pads before it counts the output, so that `%999999999d` would take a gigabyte and several seconds.
_HUGE_PADDING = re.compile(r"%[^a-zA-Z%]*(\*|[0-9]{6})")


class TemplateError(ValueError):
    """The template is malformed, names a value that it is not given, or exceeds a limit."""


def render(source: str, values: Mapping[str, object]) -> str:
    import gotpl  # Slow to import, and most installations have no template.

    sandbox = gotpl.SandboxPolicy.strict(allow_functions=["printf"])
    budget = gotpl.ExecutionBudget(
        max_output_chars=_MAX_LENGTH, max_iterations=10_000, max_template_depth=100, max_function_calls=10_000
    )
    try:
        return gotpl.render(
            source, values, functions={"printf": printf}, missing_key="error", sandbox=sandbox, budget=budget
        )
    except gotpl.TemplateError as error:
        raise TemplateError(str(error).removeprefix("template: ")) from error


def printf(layout: str, *values: object) -> str:
    from gotpl.runtime.gofmt import sprintf

    if _HUGE_PADDING.search(layout.replace("%%", "")):
        raise ValueError("a width or precision must be written as a number below 100000")
    return sprintf(layout, *values)
