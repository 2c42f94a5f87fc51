import pytest

from capyard.providers import failures
from capyard.providers.api import Host, HostState
from capyard.providers.contract.hosts import readiness
from capyard.providers.redaction import redacted

KUBEADM = """\
`kubeadm join` exited with status 1. Its output ends:
[kubelet-check] The kubelet is not healthy after 4m0s
error: error execution phase kubelet-wait-bootstrap: failed while waiting for the kubelet to start
To see the stack trace of this error execute with --v=5 or higher"""
TYPO = (
    'E0102 14:47:21.127084 9 run.go:72] "command failed" err="failed to parse kubelet flag: unknown flag: --max-podz"\n'
)
TOO_EARLY = 'E0102 14:47:20.1 9 run.go:72] "command failed" err="failed to load kubelet config file: no such file"\n'


@pytest.mark.parametrize(
    ("output", "kubelet", "line"),
    [
        (KUBEADM, TOO_EARLY + TYPO + "Main process exited", "kubelet flag: unknown flag: --max-podz"),
        (KUBEADM, TOO_EARLY, "failed while waiting for the kubelet to start"),
        ("\t[ERROR Port-6443]: Port 6443 is in use\nerror execution phase preflight", TYPO, "Port 6443 is in use"),
        ("`aptget` exited with status 127. Its output ends:\nsh: aptget: not found", "", "sh: aptget: not found"),
        ("`false` exited with status 1. Its output ends:\nall is well", "", "`false` exited with status 1"),
    ],
)
def test_the_condition_begins_with_the_line_that_matters(output, kubelet, line):
    ready = readiness(Host(HostState.FAILED, failures.with_kubelets_error(output, kubelet)))
    first = ready.message.splitlines()[0]
    assert first.startswith("Bootstrap failed: ") and first.endswith(line)


@pytest.mark.parametrize(
    "text",
    ["error: abcdef.hunter2hunter2hu", "+ DB_PASSWORD='a hunter2'", "--token=hunter2", "Authorization: Bearer hunter2"],
)
def test_any_providers_failure_is_redacted(text):
    assert "hunter2" not in readiness(Host(HostState.FAILED, text)).message


def test_a_containers_id_stays_readable():
    line = f'"RemoveContainer" containerID="{"a1" * 32}"'
    assert redacted(line) == line
