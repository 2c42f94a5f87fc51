"""Which plane owns a cluster, and what the others may not do to it.

Silence is never permission. A plane destroys a cluster's hosts only on a record of owning it: it made the cluster, a
move brought it, or the operator took it over.

- `record`: what this plane has noted on the Cluster. It is the proof while the cluster cannot be reached.
- `claims`: what the workload cluster, or a provider's site, says of its manager. Another's claim can beat the record.
- `gate`: the one decision. The executor, the deletion guard and `down --purge` all ask it.
"""
