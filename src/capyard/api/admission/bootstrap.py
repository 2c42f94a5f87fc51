"""Validation of a KubeadmConfig's spec, wherever it is embedded. No error shows content, a password or a token."""

import re

from capyard.api.admission import checks
from capyard.api.admission.checks import FieldWarning, Findings
from capyard.api.bootstrap import IGNITION, Ignition, KubeadmConfig, KubeadmConfigSpec, KubeadmConfigTemplate
from capyard.api.ignition import reading
from capyard.kube.admission import FieldError, forbidden, invalid

_NOT_WITH_IGNITION = 'not supported when spec.format is set to: "ignition"'
_MOST_PROBLEMS = 10


def config(new: KubeadmConfig, old: KubeadmConfig | None) -> Findings:
    yield from config_spec("spec", new.spec, old.spec if old else None)


def config_template(new: KubeadmConfigTemplate, old: KubeadmConfigTemplate | None) -> Findings:
    yield from config_spec("spec.template.spec", new.spec.template.spec, old.spec.template.spec if old else None)
    yield from checks.metadata("spec.template.metadata", new.spec.template.metadata)


def config_spec(path: str, spec: KubeadmConfigSpec, stored: KubeadmConfigSpec | None = None) -> Findings:
    if spec.format == IGNITION:
        yield from _beyond_ignition(path, spec)
        yield from _additional_config(path, spec.ignition, stored.ignition if stored else None)
    elif spec.ignition != Ignition():
        yield invalid(f"{path}.format", spec.format, 'must be set to "ignition" if spec.ignition is set')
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


def _beyond_ignition(path: str, spec: KubeadmConfigSpec) -> Findings:
    """The fields that only cloud-init can act on."""
    fields = [f"users[{index}].inactive" for index, user in enumerate(spec.users) if user.inactive]
    fields += [f"files[{index}].encoding" for index, file in enumerate(spec.files) if file.encoding.startswith("gzip")]
    fields += ["bootCommands"] if spec.boot_commands else []
    for index, filesystem in enumerate(spec.disk_setup.filesystems):
        values = {"replaceFS": filesystem.replace_fs, "partition": filesystem.partition}
        fields += [f"diskSetup.filesystems[{index}].{name}" for name, value in values.items() if value]
    yield from (forbidden(f"{path}.{field}", _NOT_WITH_IGNITION) for field in fields)
    for part, configuration in (("init", spec.init_configuration), ("join", spec.join_configuration)):
        if "{{" in configuration.node_registration.name:
            detail = "Ignition runs no Jinja; remove the name, or fill it in with a command in preKubeadmCommands"
            yield FieldWarning(f"{path}.{part}Configuration.nodeRegistration.name", detail)
    for index, disk in enumerate(spec.disk_setup.partitions):
        field = f"{path}.diskSetup.partitions[{index}]"
        if disk.table_type not in ("", "gpt"):
            detail = 'only partition type "gpt" is supported when spec.format is set to "ignition"'
            yield invalid(f"{field}.tableType", disk.table_type, detail)
        if disk.disk_layout:
            yield FieldWarning(
                f"{field}.diskLayout", "has no effect with Ignition; use storage.disks in additionalConfig"
            )


def _additional_config(path: str, ignition: Ignition, stored: Ignition | None) -> Findings:
    """An error that is stored already only warns, so that its object can still be paused or scaled."""
    field = f"{path}.ignition.containerLinuxConfig.additionalConfig"
    parsed = reading.parse(ignition.container_linux_config)
    for error in map(str, parsed.errors[:_MOST_PROBLEMS]):
        yield FieldWarning(field, error) if ignition == stored else FieldError(field, "FieldValueInvalid", error)
    yield from (FieldWarning(field, str(warning)) for warning in parsed.warnings[:_MOST_PROBLEMS])
