"""The flags -f, -R and -k."""

import pytest

from capyard.cli.inputs import Input
from capyard.errors import BadInput


def write(folder, name, place=None):
    file = folder / (place or f"{name}.yaml")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")


def names(**flags):
    return [each.key.name for each in Input(**flags).read()]


def test_subfolders_are_read_only_when_asked_and_never_hidden_ones_or_loops(tmp_path):
    for name, place in {"a": "a.yaml", "b": "x/y/b.yml", "c": ".git/c.yaml", "d": "x/d.txt"}.items():
        write(tmp_path, name, place)
    (tmp_path / "x/loop").symlink_to(tmp_path)
    assert names(filename=[str(tmp_path)]) == ["a"]
    assert names(filename=[str(tmp_path)], recursive=True) == ["a", "b"]


def test_a_folder_of_only_subfolders_is_never_taken_for_an_empty_one(tmp_path):
    assert Input(filename=[str(tmp_path)]).read(may_be_empty=True) == []
    write(tmp_path, "a", "prod/a.yaml")
    with pytest.raises(BadInput, match="without -R"):
        Input(filename=[str(tmp_path)]).read(may_be_empty=True)


def test_a_kustomization_is_built_and_its_faults_are_quoted(tmp_path, capyard):
    write(tmp_path, "a")
    with pytest.raises(BadInput, match=r"not a folder with a kustomization\.yaml"):
        names(kustomize=[str(tmp_path)])
    (tmp_path / "kustomization.yaml").write_text("namePrefix: dev-\nresources: [a.yaml]\n")
    assert names(kustomize=[str(tmp_path)]) == ["dev-a"]
    assert "name: dev-a" in capyard("convert", "-k", tmp_path).out
    (tmp_path / "a.yaml").unlink()
    result = capyard("apply", "-k", tmp_path)
    assert (result.status, "kustomize cannot build" in result.err, "a.yaml" in result.err) == (2, True, True)


def test_a_command_that_needs_manifests_says_how_to_name_them(capyard):
    result = capyard("apply")
    assert (result.status, "-f (--filename) or -k" in result.err) == (2, True)
