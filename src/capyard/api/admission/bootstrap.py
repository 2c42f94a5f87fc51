"""Validation of a KubeadmConfig's spec, wherever it is embedded. No error shows content, a password or a token."""

import re

from capyard.api.admission import checks
from capyard.api.admission.checks import Findings
from capyard.api.bootstrap import KubeadmConfig, KubeadmConfigSpec, KubeadmConfigTemplate
from capyard.kube.admission import invalid


def config(new: KubeadmConfig, old: KubeadmConfig | None) -> Findings:
    yield from config_spec("spec", new.spec)


def config_template(new: KubeadmConfigTemplate, old: KubeadmConfigTemplate | None) -> Findings:
    yield from config_spec("spec.template.spec", new.spec.template.spec)
    yield from checks.metadata("spec.template.metadata", new.spec.template.metadata)


def config_spec(path: str, spec: KubeadmConfigSpec) -> Findings:
    first_use: dict[str, int] = {}
    for index, file in enumerate(spec.files):
        if file.content and file.content_from:
            yield invalid(f"{path}.files[{index}]", file.path, "set only one of content and contentFrom")
        if (first := first_use.setdefault(file.path, index)) != index:
            yield invalid(f"{path}.files[{index}].path", file.path, f"must be unique, but files[{first}] has it too")
    for index, user in enumerate(spec.users):
        if user.passwd and user.passwd_from:
            yield invalid(f"{path}.users[{index}]", user.name, "set only one of passwd and passwdFrom")
    for index, disk in enumerate(spec.disk_setup.partitions):
        if (total := sum(part.percentage for part in disk.disk_layout)) > 100:
            yield invalid(f"{path}.diskSetup.partitions[{index}].diskLayout", total, "must add up to at most 100")
    for index, entry in enumerate(spec.init_configuration.bootstrap_tokens):
        if not re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}", entry.token):
            detail = "must be six lowercase letters or digits, a dot, and sixteen more; try `kubeadm token generate`"
            yield invalid(f"{path}.initConfiguration.bootstrapTokens[{index}].token", "(hidden)", detail)
    discovery = spec.join_configuration.discovery.file
    if discovery and (kubeconfig := discovery.kube_config) and kubeconfig.user.auth_provider and kubeconfig.user.exec:
        field = f"{path}.joinConfiguration.discovery.file.kubeConfig.user"
        yield invalid(field, ["authProvider", "exec"], "set only one of these")
