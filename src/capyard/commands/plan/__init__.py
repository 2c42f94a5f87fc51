"""`capyard plan`: the real controllers run on a copy of each cluster in the simulator, and what they do is the plan.

Dry runs turn the input into a `proposal`. `preview` has the entry points. It builds an `initial_state` from a snapshot
and the proposal, and `setup` loads that into the simulator, with `hosts`, `stubs` for other providers, and the
cluster's present `failures`. `simulation` runs it, and `machine_changes` and `notices` turn the result into a
`model.Plan`.
"""
