"""Maintenance windows and waves.

A RolloutPolicy does not stop steps. It decides which spec counts: a Cluster's Release keeps the last released values
of the fields that replace Machines, and controllers read those, with everything else as it is now. So healing and
scaling go on, from the released values, and no user's spec is written.

`values` says which fields those are, `reading` gives controllers their objects with the released values, `schedule`
says when rollouts may run, and `turns` whether a waiting change may be released. `controllers/release` writes Releases.
"""
