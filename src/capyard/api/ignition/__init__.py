"""Container Linux Config, the YAML language of `additionalConfig`, and its translation to Ignition's JSON.

`config` has the language's sections and their rules, `reading` parses a user's text, and `translation` writes the JSON.
"""
