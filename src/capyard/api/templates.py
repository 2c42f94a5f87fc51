"""Go templates that users write, run so that they can neither call into Python nor run away."""

from collections.abc import Mapping


class TemplateError(ValueError):
    """The template is malformed, names a value that it is not given, or exceeds a limit."""


def render(source: str, values: Mapping[str, object], *, max_length: int = 1 << 20) -> str:
    import gotpl  # Slow to import, and most installations have no template.

    budget = gotpl.ExecutionBudget(
        max_output_chars=max_length, max_iterations=10_000, max_template_depth=100, max_function_calls=10_000
    )
    try:
        return gotpl.render(source, values, missing_key="error", sandbox=gotpl.SandboxPolicy.strict(), budget=budget)
    except gotpl.TemplateError as error:
        raise TemplateError(str(error).removeprefix("template: ")) from error
