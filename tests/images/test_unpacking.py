import io
import os
import random
import tarfile
from contextlib import suppress
from pathlib import Path

from capyard.images.unpacking import unpack


def layer(path, *entries):
    """An entry is a name with its content, with `-> TARGET` or `=> TARGET` for a link, or with None for a folder."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            entry.mode = 0o4755
            if content is None:
                entry.type = tarfile.DIRTYPE
            elif content[:3] in ("-> ", "=> "):
                entry.type, entry.linkname = tarfile.SYMTYPE if content[0] == "-" else tarfile.LNKTYPE, content[3:]
            else:
                entry.size = len(content)
            archive.addfile(entry, io.BytesIO((content or "").encode()))
    return path


def test_later_layers_replace_and_delete_and_links_work_without_a_chroot(tmp_path):
    first = layer(tmp_path / "1", ("./usr/bin/a", "old"), ("bin", "-> /usr/bin"), ("etc/x", "x"), ("gone/y", "y"))
    second = layer(
        tmp_path / "2",
        ("bin/a", "new"),
        ("b", "=> usr/bin/a"),
        ("etc/z", "z"),
        ("etc/.wh..wh..opq", ""),
        (".wh.gone", ""),
    )
    unpack([first, second], root := tmp_path / "root")
    assert [(root / name).read_text() for name in ("usr/bin/a", "bin/a", "b")] == ["new"] * 3
    assert sorted(each.name for each in root.iterdir()) == ["b", "bin", "etc", "usr"]
    assert [each.name for each in (root / "etc").iterdir()] == ["z"]
    assert (root / "b").stat().st_mode & 0o7777 == 0o755


def test_no_entry_reaches_outside(tmp_path):
    for seed in range(150):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        (outer := folder / "a/b").mkdir(parents=True)
        (outer / "c").write_text("untouched")

        def path(rng=rng, outer=outer):
            start = rng.choice(["", "", "/", f"{outer}/"])
            return start + "/".join(rng.choices(["a", "c", "..", ".", ".wh.c", ".wh..."], k=rng.randint(1, 3)))

        entries = [
            (path(), rng.choice(["text", None, f"-> {path()}", f"-> {path()}", f"=> {path()}"])) for _ in range(8)
        ]
        with suppress(OSError):
            unpack([layer(folder / "layer", *entries)], outer / "root")
        found = [Path(place, name) for place, folders, files in os.walk(folder / "a") for name in folders + files]
        assert {each for each in found if not each.is_relative_to(outer / "root")} == {outer, outer / "c"}, seed
        assert ((outer / "c").read_text(), (outer / "c").stat().st_nlink) == ("untouched", 1), seed
        assert all(Path(os.path.realpath(each)).is_relative_to(outer / "root") for each in found if each.is_symlink())
