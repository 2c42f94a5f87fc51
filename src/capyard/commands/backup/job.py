"""Takes a backup and stores it, once or on a schedule."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from capyard.commands.backup import taking
from capyard.commands.backup.series import Series
from capyard.errors import Failure
from capyard.files import explain
from capyard.kube.api import KubeError, Unreachable
from capyard.kube.kubeconfig import Config
from capyard.kube.objects import Key
from capyard.query.fleet import backups
from capyard.snapshot import encryption, live
from capyard.snapshot.scope import Scope
from capyard.snapshot.storage import Storage

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Written:
    """What one backup wrote and deleted. `-o json` prints these fields."""

    location: str
    taken: str
    clusters: int
    objects: int
    bytes: int
    encrypted: bool
    warnings: Sequence[str]
    deleted: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Job:
    """What to back up, and where to."""

    scope: Scope
    store: Storage
    name: str
    dated: bool
    """Whether `name` is only the start of each archive's name."""
    keep: int | None
    recipients: Sequence[encryption.Recipient]
    connect: Callable[[], Config]
    """Asked anew for each backup, since a kubeconfig may be renewed under a schedule."""
    warn: Callable[[str], None]
    note: Callable[[str], None] = log.info

    async def run(self) -> Written:
        """Writes one archive, and then deletes old ones."""
        config = self.connect()
        async with live.reader(config) as client:
            backup = await taking.make(client, self.scope, config.server, self.recipients)
        series, encrypted = Series.of(self.name, config, self.scope), bool(self.recipients)
        name = series.name(backup.taken, complete=not backup.warnings, encrypted=encrypted) if self.dated else self.name
        if not backup.clusters and not self.dated and name in self.store.names():
            # As when a timer fires on the empty plane that has replaced a lost one.
            raise Failure(f"There is no Cluster in {self.scope}, so {self.store.where(name)} was not overwritten.")
        self.store.put(name, backup.data)
        await self._record(config, backup)
        return Written(
            self.store.where(name),
            f"{backup.taken:%Y-%m-%dT%H:%M:%SZ}",
            backup.clusters,
            backup.objects,
            len(backup.data),
            encrypted,
            backup.warnings,
            self._prune(series, name, self.keep) if self.keep else (),
        )

    async def repeat(self, seconds: float, done: Callable[[Written], None], failed: Callable[[str], None]) -> NoReturn:
        """Backs up every so many seconds, and tries again after a failure.

        A failure before the first success is raised, since it points at a mistake such as a wrong name or key. An
        unreachable server is the exception.
        """
        clock, has_worked = asyncio.get_running_loop().time, False
        while True:
            started, wait = clock(), seconds
            try:
                written = await self.run()
            except Exception as error:
                if not (has_worked or isinstance(error, Unreachable)):
                    raise
                if not isinstance(error, Failure | KubeError | OSError):
                    log.exception("A fault in capyard")  # Which must not end a schedule that nobody is watching.
                wait = min(seconds, _RETRY_SECONDS)
                cause = explain(error) if isinstance(error, OSError) else str(error)
                failed(f"{cause.rstrip('.')}. No archive was deleted. Trying again within {wait:g}s.")
            else:
                has_worked = True
                done(written)
            await asyncio.sleep(max(0, started + wait - clock()))

    async def _record(self, config: Config, backup: taking.Backup) -> None:
        """Notes the backup on the server, for `get clusters` and the metrics. It is a backup even without that."""
        if not backup.restorable:
            return
        try:
            async with live.reader(config) as client:
                await backups.record(client, Key(*self.scope), backup.restorable, backup.taken)
        except KubeError as error:
            self.note(f"`capyard get clusters` will not show this backup, since it could not be recorded: {error}")

    def _prune(self, series: Series, newest: str, keep: int) -> list[str]:
        """Deletes old archives. The new one is stored by now, so a failure here is only a warning."""
        deleted = []
        try:
            for name in series.surplus(self.store.names(), newest, keep):
                self.store.delete(name)
                deleted.append(self.store.where(name))
        except (Failure, OSError) as error:
            self.warn(f"older archives remain: {explain(error) if isinstance(error, OSError) else error}")
        return deleted
