"""Users' regular expressions. RE2 has Go's syntax, and takes time in proportion to the text, whatever the pattern."""

import re
from functools import lru_cache
from typing import cast

from capyard.topology.sandbox import Rejected


@lru_cache(maxsize=256)
def compiled(pattern: str) -> re.Pattern[str]:
    """Raises Rejected."""
    import re2  # On a plane, only the workers need it.

    options = re2.Options()
    options.log_errors, options.max_mem = False, 64 << 20
    try:
        return cast(re.Pattern[str], re2.compile(pattern, options))
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise Rejected(f"not a regular expression in Go's syntax: {cause}") from None
