import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["b", "--keep", "0"], "--keep: must be at least 1"),
        (["b", "--every", "0s"], "--every: must be at least 1s"),
        (["b", "--every", "daily"], "Write a duration"),
        (["b", "--encrypt-to", "me"], "not an age recipient"),
        (["-", "--keep", "2"], "goes with none of"),
        (["--encrypt"], "neither an option nor a file"),
        (["b", "-A", "-n", "prod"], "either -n or -A"),
        (["b", "--cluster", ""], "is not a name"),
        (["absent/b"], "There is no folder absent"),
        (["/dev/null"], "is not a regular file"),
        (["ftp://host/b"], "begins with s3://"),
    ],
)
def test_bad_usage_is_refused_before_a_server_is_asked(arguments, cause, capyard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = capyard("backup", *arguments)
    assert (result.status, result.out) == (2, "") and cause in result.err
    assert not list(tmp_path.iterdir())
