"""Runs providers' managers as parts of the embedded plane, where no Pods run.

`capyard init` uses the `installer`, which `checks` the provider's Deployments and writes a `record` of their programs.
For each recorded Deployment the supervisor has a `runner`. That collects the Pod's `inputs` from the API, and keeps one
`manager` running on them. A manager runs each container as a `container` process, in a `root` folder of its own.
"""
