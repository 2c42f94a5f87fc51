"""A class's status, on a plane in memory."""

import msgspec

from capyard.api import hooks
from capyard.api.clusterclass import ClassVariable
from capyard.extensions import Extension
from tests.support import extensions
from tests.support import manifests as m
from tests.support.kube import condition
from tests.support.topologies import cluster_class, plane, tell, templates
from tests.topology.admission.cases import TEXT, ruled, variable

DISCOVERING = {
    "name": "far",
    "external": {"validateTopologyExtension": "v.ext", "discoverVariablesExtension": "variables.ext"},
}


def defining(*definitions):
    extension = Extension("ext")

    @extension.on(hooks.DISCOVER_VARIABLES)
    def variables(request):
        return hooks.VariablesResponse(variables=msgspec.convert(definitions, tuple[ClassVariable, ...]))

    return extension


def sources(cls):
    return {each["name"]: [one["from"] for one in each["definitions"]] for each in cls["status"]["variables"]}


def test_a_class_names_a_missing_template_and_owns_it_once_it_arrives():
    async def story():
        async with plane() as op:
            site, *others = templates()
            await op.apply(cluster_class(variables=[variable("b"), variable("a")]), *others, wait=5)
            cls = op.one("ClusterClass")
            assert list(sources(cls).items()) == [("a", ["inline"]), ("b", ["inline"])]
            assert condition(cls, "VariablesReady")["status"] == "True"
            assert "SimClusterTemplate k does not exist" in condition(cls, "RefVersionsUpToDate")["message"]

            await op.apply(site, wait=5)
            assert condition(op.one("ClusterClass"), "RefVersionsUpToDate")["status"] == "True"
            assert [each["uid"] for each in op.one("SimClusterTemplate")["metadata"]["ownerReferences"]] == [
                cls["metadata"]["uid"]
            ]

            await op.patch(cls, {"spec": {"infrastructure": {"templateRef": {"apiVersion": f"{m.SIM[:-1]}0"}}}}, wait=5)
            outdated = condition(op.one("ClusterClass"), "RefVersionsUpToDate")
            assert outdated["message"].endswith("* SimClusterTemplate k: current: v1alpha0, latest: v1alpha1")

    tell(story)


def test_discovered_variables_join_the_inline_ones_and_stay_while_their_extension_fails():
    async def story():
        async with plane() as op:

            async def verdict(*definitions):
                extensions.serve(op.world, defining(*definitions))
                await op.apply(wait=700)
                return condition(op.one("ClusterClass"), "VariablesReady").get("message", "")

            await extensions.install(op.world, defining())
            await op.apply(cluster_class(variables=[variable()], patches=[DISCOVERING]), wait=1)
            assert not await verdict(variable(**TEXT, uniqueItems=False), variable("theirs"))
            assert sources(op.one("ClusterClass")) == (found := {"theirs": ["far"], "v": ["inline", "far"]})
            message = await verdict(variable("bad", **ruled("self > 1", **TEXT)))
            assert 'patch "far"' in message
            assert "variables[bad].schema.openAPIV3Schema.x-kubernetes-validations[0].rule" in message
            assert sources(op.one("ClusterClass")) == found
            assert await verdict(variable(type="integer")) == "The following variables have conflicting schemas: v"

    tell(story)
