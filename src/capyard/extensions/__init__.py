"""Write a runtime extension in Python. It works with capyard and with upstream's controllers.

from capyard.extensions import Extension, hooks

extension = Extension("backups")

@extension.on(hooks.BEFORE_CLUSTER_DELETE)
def wait_for_backup(request: hooks.ClusterRequest) -> hooks.RetryResponse | None:
    if "example.com/backed-up" not in request.cluster.annotations:
        return hooks.RetryResponse(retry_after_seconds=30, message="no backup yet")
    return None

extension.main()
"""

from capyard.api import hooks
from capyard.extensions.extension import Extension, Refusal, Template, patch_between

__all__ = ["Extension", "Refusal", "Template", "hooks", "patch_between"]
