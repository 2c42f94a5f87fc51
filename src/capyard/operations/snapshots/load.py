"""Reading a backup, whichever program wrote it."""

from collections.abc import Sequence
from pathlib import Path

from capyard.kube import yaml
from capyard.operations.snapshots.model import Saved, Snapshot


def load(location: str, identities: Sequence[Path] = (), *, lean: bool = False) -> Snapshot:
    path = Path(location)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    documents = [each.value for file in files for each in yaml.load_all(file.read_bytes(), str(file))]
    return Snapshot(location, [Saved.of(item) for each in documents for item in each.get("items", [each])], {})
