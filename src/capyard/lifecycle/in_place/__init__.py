"""In-place updates: a Machine takes a new version or new specs, and keeps its host.

`updaters` says who can update a Machine, and has it done. `extension` is the updater that calls a runtime extension.
`marks` and `specs` hold the steps with which a Machine's owner starts an update, and the Machine's controller ends it.
"""
