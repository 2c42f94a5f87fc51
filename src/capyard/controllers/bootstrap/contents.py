"""The files and accounts of a KubeadmConfig, with what they take from Secrets and templates filled in."""

from msgspec.structs import replace

from capyard.api import templates, versions
from capyard.api.bootstrap import File, KubeadmConfig, SecretSource, User
from capyard.api.cluster import Cluster
from capyard.api.contract import Missing
from capyard.controllers.bootstrap.boot import HostFile
from capyard.controllers.bootstrap.facts import Refused, Waiting
from capyard.engine.view import View
from capyard.kube.core import Secret
from capyard.kube.objects import Json, Key
from capyard.lifecycle.releases import reading as releases


def files(view: View, config: KubeadmConfig, cluster: Cluster) -> list[HostFile]:
    entries = []
    for index, file in enumerate(config.spec.files):
        field = f"spec.files[{index}] ({file.path})"
        content = _read(view, config, file.content_from, field) if file.content_from else file.content.encode()
        if file.content_format == "Template":
            content = _render(file, content, view.derive(_control_plane_values, cluster.key), field)
        entries.append(HostFile(file, content))
    return entries


def users(view: View, config: KubeadmConfig) -> list[User]:
    resolved = []
    for index, user in enumerate(config.spec.users):
        field = f"spec.users[{index}] ({user.name})"
        passwd = _text(_read(view, config, user.passwd_from, field), field) if user.passwd_from else user.passwd
        resolved.append(replace(user, passwd=passwd))
    return resolved


def _read(view: View, config: KubeadmConfig, source: SecretSource, field: str) -> bytes:
    name, key = source.secret.name, source.secret.key
    secret = view.named(Secret, Key(config.namespace, name))
    if secret is None:
        raise Refused(f"{field} needs Secret {name}, which does not exist. Create it, with the key {key}")
    if key not in secret.data:
        raise Refused(f"{field} needs the key {key}, which Secret {name} does not have. Add it")
    return secret.data[key]


def _text(content: bytes, field: str) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise Refused(f"{field} needs UTF-8 text, but its Secret holds something else. Correct the Secret") from None


def _render(file: File, content: bytes, control_plane: Json | Missing, field: str) -> bytes:
    if isinstance(control_plane, Missing):
        raise Waiting(f"{field} is a template, which needs the control plane's version. {control_plane.message}")
    try:
        return templates.render(_text(content, field), {"controlPlane": control_plane}).encode()
    except templates.TemplateError as error:
        # The error may quote the template.
        cause = f"see Secret {file.content_from.secret.name}" if file.content_from else error
        raise Refused(f"{field} is not a Go template that can be filled in: {cause}") from None


def _control_plane_values(view: View, key: Key) -> Json | Missing:
    """The value of `.controlPlane` in templates. It is empty if there is no version, so that a template can test it."""
    cluster = view.cluster(key)
    if cluster is None or cluster.spec.control_plane_ref is None:
        return {}
    found = releases.control_plane(view, key.namespace, cluster.spec.control_plane_ref)
    if isinstance(found, Missing):
        return found
    version = found.field(str, "spec", "version")
    try:
        return {"version": f"v{versions.parse(version)}"} if version else {}
    except ValueError as error:
        return Missing(f"Correct the spec.version of {found}: {error}", absent=False)
