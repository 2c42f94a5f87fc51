"""How each cluster and Machine is doing, and why.

`get`, `describe`, `--wait`, the Events, the metrics and the dashboard all take their answers from `rows` and `causes`.
Those are pure functions of stored objects, so they also work under upstream's controllers.
"""
