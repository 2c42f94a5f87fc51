"""Installs, upgrades and deletes providers. Everything is fetched and checked before the first write."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from capyard.api import contract, versions
from capyard.api.cluster import Cluster
from capyard.api.inventory import CORE_PROVIDERS, OWN_INFRASTRUCTURE, ProviderName, ProviderType, ProviderVersion
from capyard.errors import BadInput, Failure
from capyard.install import home_namespace
from capyard.install.providers import applying, downloads, planning, releases, removal, sources
from capyard.install.providers.config import Config, is_name
from capyard.install.providers.managers import Runner
from capyard.install.providers.repositories import LATEST
from capyard.install.providers.sources import Request
from capyard.kube import holders
from capyard.kube.api import Api
from capyard.kube.election import Election
from capyard.query import providers
from capyard.query.catalog import NOT_INSTALLED, Catalog, each
from capyard.query.providers import Installed

_NONE = "-"
"""clusterctl's way to ask for no bootstrap or control-plane provider."""


@dataclass(frozen=True, kw_only=True)
class Session:
    """A management cluster, and how providers are to be run in it."""

    api: Api
    config: Config
    runner: Runner
    is_embedded: bool
    env: Mapping[str, str] = field(repr=False)
    timeout: float
    say: Callable[[str], None]


def requests(names: Mapping[ProviderType, Sequence[str]], files: Sequence[str], namespace: str) -> list[Request]:
    """Reads the flags of `init`. Raises BadInput."""
    found: dict[ProviderName, Request] = {}
    for request in (*_from_files(files, namespace), *_from_names(names, namespace)):
        if not is_name(request.provider.name):
            raise BadInput(
                f"{request.provider.name!r} cannot name a provider. Use lower-case letters, digits and dashes."
            )
        if found.setdefault(request.provider, request) != request:
            raise BadInput(f"{request.provider} is named twice, in different ways.")
    return list(found.values())


def _from_names(names: Mapping[ProviderType, Sequence[str]], namespace: str) -> Iterator[Request]:
    for type_, flags in names.items():
        for name, version in (releases.split(text) for flag in flags for text in flag.split(",")):
            if name != _NONE:
                yield Request(ProviderName(type_, name), version, namespace=namespace)


def _from_files(files: Sequence[str], namespace: str) -> Iterator[Request]:
    for flag in files:
        named, _, file = flag.partition("=")
        if not file or "/" in named:
            raise BadInput("--components takes NAME=FILE or NAME=URL, as in orc=install.yaml.")
        name, version = releases.split(named)
        if version and not releases.is_semantic(version):
            raise BadInput(f"--components {named}: a version has three numbers, as in v1.2.3.")
        provider = ProviderName.of_label(name) or ProviderName(ProviderType.ADDON, name)
        if provider in CORE_PROVIDERS or provider.type is ProviderType.CORE:
            raise BadInput(f"--components: {name} is built in. Choose another name.")
        yield Request(provider, version, file, namespace)


async def init(session: Session, wanted: Sequence[Request]) -> list[ProviderVersion]:
    """Installs the providers that are not there yet, and returns them. It leaves the others exactly as they are."""
    contracts, installed = await _contracts(session.api), await providers.added(session.api)
    present, new = {each.provider: each for each in installed}, []
    for request in wanted:
        if session.config.is_built_in(request.provider) and not request.file:
            await _check_built_in(session.api, request.provider)
            session.say(f"{request.provider} is built in")
        elif request.provider in present:
            _check_same(request, present[request.provider])
            session.say(f"{present[request.provider]} is installed already. `capyard upgrade provider` changes it.")
            managers = (await providers.managers(session.api)).get(str(request.provider), ())
            if why := providers.why_down(present[request.provider], managers):
                session.say(f"warning: {request.provider} is down: {why}")
        else:
            new.append(request)
    return await _install(session, await _fetch(session, new, contracts), installed) if new else []


async def _check_built_in(api: Api, provider: ProviderName) -> None:
    if provider not in CORE_PROVIDERS and provider.name not in await providers.own_infrastructure(api):
        raise Failure(f"{provider} is part of capyard. Add it with `capyard install --only {provider.name}`.")


def _check_same(request: Request, present: Installed) -> None:
    if request.version not in ("", LATEST, present.release.version):
        raise Failure(
            f"{present} is installed, so nothing was changed. "
            f"To replace it, run `capyard upgrade provider {request.provider}:{request.version}`."
        )
    if request.namespace not in ("", present.namespace):
        raise Failure(f"{present} is installed in namespace {present.namespace}, and a cluster can have it only once.")


async def upgrade(
    session: Session, names: Sequence[str], file: str, confirm: Callable[[str], bool], *, allow_downgrade: bool
) -> list[ProviderVersion]:
    """Replaces providers, each `NAME[:VERSION]`, together. Returns those that it has changed.

    Naming the installed version applies it again, which is how its variables are changed.
    """
    contracts, installed = await _contracts(session.api), await providers.added(session.api)
    wanted: dict[ProviderName, Request] = {}
    for name, version in map(releases.split, names):
        old = _changeable(installed, name)
        if old.release.from_file and not file:
            raise BadInput(f"{old.provider} was installed from a file. Name the new one with --components.")
        wanted[old.provider] = Request(old.provider, version or ("" if file else LATEST), file, old.namespace, old)
    due, steps = [], []
    for new in await _fetch(session, list(wanted.values()), contracts):
        assert new.request.replaces
        old = new.request.replaces
        before, after = versions.sort_key(old.release.version), versions.sort_key(new.version)
        if new.request.version == LATEST and after <= before:
            session.say(f"{old} is up to date. To apply it again, name it as {old.provider}:{old.release.version}.")
            continue
        if new.version and after < before and not allow_downgrade:
            raise BadInput(
                f"{new.version} is older than the installed {old}, and may drop fields from its objects. "
                "If you are sure, pass --allow-downgrade."
            )
        due.append(new)
        steps.append(f"{old} with {new.version or new.template.source}")
    if due and not confirm(f"Replace {' and '.join(steps)}?"):
        raise Failure("Nothing was changed.")
    return await _install(session, due, installed) if due else []


async def delete(
    api: Api, runner: Runner, name: str, confirm: Callable[[str], bool], *, include_namespace: bool
) -> Installed:
    """Deletes a provider that has no objects, and returns it."""
    installed = await providers.added(api)
    if left_over := await removal.left_over(api, installed, name):
        installed.append(left_over)
    provider = _changeable(installed, name)
    await removal.check_unused(api, provider, await removal.crds_of(api, provider))
    if include_namespace:
        await removal.check_namespace_is_its_own(api, provider)
    namespace = f", and all of namespace {provider.namespace}" * include_namespace
    if not confirm(f"Delete {provider} with its CRDs{namespace}?"):
        raise Failure("Nothing was deleted.")
    async with _alone(api, lambda _: None):
        await removal.delete(api, provider, runner, include_namespace=include_namespace)
    return provider


def _changeable(installed: Sequence[Installed], name: str) -> Installed:
    built_in = [*CORE_PROVIDERS, *(ProviderName(ProviderType.INFRASTRUCTURE, each) for each in OWN_INFRASTRUCTURE)]
    if any(each.is_called(name) for each in built_in) and not any(e.provider.is_called(name) for e in installed):
        raise BadInput(f"{name} is built in. It is upgraded with capyard, and removed by `capyard uninstall`.")
    return providers.named(installed, name)


async def _contracts(api: Api) -> list[str]:
    """A provider reads Clusters at its contract's version, so it works only while that is served."""
    catalog, kind = Catalog(api), Cluster.KIND
    if served := [each for each in contract.CONTRACTS if await catalog.exact(f"{kind.group}/{each}", kind.kind)]:
        return served
    await catalog.refuse_workload_cluster()
    raise Failure(f"Cannot add providers to this cluster: {NOT_INSTALLED}.")


async def _fetch(session: Session, wanted: Sequence[Request], contracts: Sequence[str]) -> list[sources.Fetched]:
    async with downloads.opened() as web:
        return await each(wanted, lambda request: sources.fetch(request, contracts, session.config, web))


async def _install(
    session: Session, fetched: Sequence[sources.Fetched], installed: Sequence[Installed]
) -> list[ProviderVersion]:
    api, values = session.api, sources.values_for(fetched, session.config)
    secrets = [*values.values(), *session.env.values()]
    with sources.hiding(secrets):
        packages = [sources.package(one, values, session.config) for one in fetched]
        plans = [await planning.plan(api, one, session.env, is_embedded=session.is_embedded) for one in packages]
        await session.runner.prepare({str(plan.package.provider): list(plan.objects.values()) for plan in plans})
        async with _alone(api, session.say):
            if await providers.added(api) != list(installed):
                raise Failure("Another command has changed the providers meanwhile. Nothing was changed. Try again.")
            await applying.apply(
                api, plans, session.runner, session.timeout, lambda text: session.say(sources.hidden(text, secrets))
            )
    return [package.release for package in packages]


@asynccontextmanager
async def _alone(api: Api, say: Callable[[str], None]) -> AsyncIterator[None]:
    """Holds a Lease, since one command's roll-back would delete what another has just installed."""
    await home_namespace.ensure(api)
    metadata = {"namespace": home_namespace.NAME, "name": "capyard-init"}
    election = Election(api, metadata, holders.this_process(), holders.has_ended)
    await election.win(lambda holder: say(f"Waiting for {holder}, which is changing providers too"))
    keeping = asyncio.create_task(election.keep())
    try:
        yield
    finally:
        keeping.cancel()
        await election.resign()
