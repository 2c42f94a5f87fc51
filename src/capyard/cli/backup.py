"""`capyard backup`."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from capyard.cli.flags import Output, seconds
from capyard.cli.scope import EVERYTHING, Which
from capyard.cli.target import DEFAULT_TARGET, Target, announce
from capyard.cli.text import print_data, printable, say, warn, warner
from capyard.errors import BadInput
from capyard.messages import first_lines

if TYPE_CHECKING:
    from capyard.commands.backup.job import Written

_WARNINGS_SHOWN = 20


async def backup(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    which: Which = EVERYTHING,
    encrypt_to: Annotated[Sequence[str], Parameter(metavar="RECIPIENT", show_default=False)] = (),
    allow_unencrypted: bool = False,
    every: Annotated[float | None, Parameter(converter=seconds, metavar="DURATION")] = None,
    keep: Annotated[int | None, Parameter(metavar="N")] = None,
    output: Output = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Save clusters, and all that they need, in one archive. No cluster is paused or changed.

    Parameters
    ----------
    file
        The archive to write: a path, an s3://, gs:// or az:// URL, or `-`. In a folder, and with --every or --keep,
        each archive's name holds its time.
    encrypt_to
        An age recipient, an SSH public key, or a file of them. May be repeated. Without it, Secrets are readable.
    allow_unencrypted
        Upload to a bucket without --encrypt-to. Whoever can read the bucket then has every cluster's CA keys.
    every
        Stay, and back up again this often, as in 30m or 6h.
    keep
        After each backup, delete all but this many of those with the same place, server and scope.
    """
    from capyard.commands.backup.job import Job
    from capyard.snapshot import encryption, storage

    _check_flags(file, every, keep, output)
    recipients = encryption.recipients(encrypt_to)
    which.scope()  # Bad usage is reported before a missing server is.
    store, name = storage.for_writing(file)
    if isinstance(store, storage.Bucket) and not (recipients or allow_unencrypted):
        raise BadInput(
            f"A backup holds every cluster's CA keys, and {store.where(name)} would have them in the clear. "
            "Add --encrypt-to RECIPIENT, or --allow-unencrypted if all who can read the bucket may have those keys."
        )
    config = target.resolve()
    scope = which.scope(config.namespace)
    announce(config)
    # A schedule must not wander to another server when the embedded plane stops, or the current context changes.
    pinned = Target(kubeconfig=target.single_file(), context=config.context or None)
    dated = not name or every is not None or keep is not None
    job = Job(
        scope=scope,
        store=store,
        name=name,
        dated=dated,
        keep=keep,
        recipients=recipients,
        connect=pinned.resolve,
        warn=warner(),
        note=say,
    )

    def show(written: "Written") -> None:
        _show(written, output, say if file == "-" else print, is_repeated=every is not None)

    if every is None:
        show(await job.run())
    else:
        await _until_terminated(job.repeat(every, show, lambda text: say(printable(f"error: {text}"))))


def _check_flags(file: str, every: float | None, keep: int | None, output: str | None) -> None:
    if not file or (file.startswith("-") and file != "-"):
        raise BadInput(f"{file!r} is neither an option nor a file to write. See `capyard backup --help`.")
    if every is not None and every < 1:
        raise BadInput("--every: must be at least 1s.")
    if keep is not None and keep < 1:
        raise BadInput("--keep: must be at least 1.")
    if file == "-" and (every or keep or output or sys.stdout.isatty()):
        raise BadInput("`-` writes one archive into a pipe or a file, and goes with none of --every, --keep and -o.")


def _show(
    written: "Written", output: Literal["json", "yaml"] | None, tell: Callable[[str], None], *, is_repeated: bool
) -> None:
    for warning in first_lines(written.warnings, _WARNINGS_SHOWN, "and {} more, which `capyard doctor` lists"):
        warn(warning)
    if output:
        sys.stdout.write("---\n" if is_repeated and output == "yaml" else "")
        print_data(written, output)
    else:
        clusters = f"{written.clusters} cluster{'s' * (written.clusters != 1)}"
        objects = f"{written.objects} object{'s' * (written.objects != 1)}"
        tell(f"Backed up {clusters} ({objects}, {'' if written.encrypted else 'not '}encrypted) to {written.location}")
        for location in written.deleted:
            tell(f"Deleted {location}")
    sys.stdout.flush()


async def _until_terminated(work: Coroutine[Any, Any, None]) -> None:
    """Runs until SIGTERM. The task is cancelled only where it waits, so never while it writes an archive."""
    task = asyncio.create_task(work)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    await asyncio.wait([task])
    with suppress(asyncio.CancelledError):
        task.result()
