"""What `restore` and `move` refuse without asking any server."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["restore", "missing.tar.gz"], "Cannot read missing.tar.gz"),
        (["restore", "--dryrun"], "neither an option nor a backup"),
        (["restore", "b", "--map-namespace", "prod"], "as in prod=drill"),
        (["restore", "b", "--map-namespace", "prod=Drill"], "as in prod=drill"),
        (["restore", "b", "--map-namespace", "a=b", "--map-namespace", "a=c"], "a is mapped twice"),
        (["restore", "b", "-n", "prod", "-A"], "either -n or -A"),
        (["move"], "--to-kubeconfig"),
        (["move", "--to-kubeconfig", "missing.yaml"], "missing.yaml"),
        (["move", "--to-kubeconfig", "k", "--abort", "--dry-run"], "either --abort or --dry-run"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(capyard, arguments, cause):
    result = capyard(*arguments)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
