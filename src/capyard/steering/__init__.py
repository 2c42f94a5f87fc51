"""`capyard scale`, `rollout` and `upgrade cluster`.

`selection` finds the objects that a command names. `scaling`, `rollouts`, `undo` and `upgrade` turn a request into
`edits`, which can be tried in a dry run and planned before they are written.
"""
