"""A runtime extension with a patch and a lifecycle hook. Run `python examples/extension.py serve --apply`."""

from capyard.extensions import Extension, Template, hooks

extension = Extension("example")


@extension.patch
def greet(template: Template) -> None:
    """A class that names the patch `greet.example` gets one more command on each worker."""
    if template.kind == "KubeadmConfigTemplate":
        cluster = template.variables["builtin"]["cluster"]["name"]
        template.spec.setdefault("preKubeadmCommands", []).append(f"echo 'Welcome to {cluster}' > /etc/motd")


@extension.on(hooks.BEFORE_CLUSTER_DELETE)
def wait_for_backup(request: hooks.ClusterRequest) -> hooks.RetryResponse | None:
    """No cluster with a topology is deleted until somebody has said that it is backed up."""
    if "example.com/backed-up" not in request.cluster.annotations:
        return hooks.RetryResponse(retry_after_seconds=5, message="annotate the Cluster with example.com/backed-up")
    return None


if __name__ == "__main__":
    extension.main()
