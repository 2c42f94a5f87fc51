"""Keeps secrets out of what a host has printed, before that goes into a condition or onto a screen."""

import re

_SECRETS = re.compile(
    r"""
    -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY-----.*?(?:-----END\ [A-Z\ ]*PRIVATE\ KEY-----|\Z)
    | (?<![a-z0-9])[a-z0-9]{6}\.[a-z0-9]{16}(?![a-z0-9])  # a bootstrap token
    | eyJ[\w-]+\.[\w-]+\.[\w-]+                           # a service account's token
    | (?<!sha256:)(?<!ID=")(?<!ID":")(?<!containerd:)      # no digest, nor a container's ID
      (?<![A-Za-z0-9+/])[A-Za-z0-9+/]{60,}=*              # a certificate key, or a key without its first line
    | (?i: (?<=password=) | (?<=passwd=) | (?<=token=) | (?<=secret=) | (?<=_key=) | (?<=apikey=) | (?<=bearer\ ) )
      (?:"[^"\n]*" | '[^'\n]*' | [^\s"']+)                 # a value that a traced script has shown
    """,
    re.VERBOSE | re.DOTALL,
)


def redacted(text: str) -> str:
    """Replaces private keys and tokens in the text with `[redacted]`."""
    return _SECRETS.sub("[redacted]", text)
