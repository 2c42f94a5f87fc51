"""CEL, the language of the rules in a variable's schema, in the dialect of Kubernetes.

It is written here because no library for Python has Kubernetes' types and functions, lets them be added, or checks a
rule against a schema. `syntax` reads an expression, `checker` finds its type, and `evaluator` runs it.
"""
