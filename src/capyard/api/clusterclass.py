"""ClusterClass: the templates, variables and patches from which Clusters with a topology are made."""

from typing import Annotated, Any

from msgspec import field

from capyard.api.common import (
    AvailabilityGates,
    Conditions,
    DeprecatedConditions,
    GroupVersion,
    KindName,
    ObservedGeneration,
    TemplateMetadata,
    TemplateRef,
)
from capyard.api.deployment import RolloutStrategy
from capyard.api.schema import Int64, NonEmpty, Schema, Text1K, Text10K, Text256, Text512
from capyard.api.topology import (
    ControlPlaneHealthCheck,
    ControlPlaneSettings,
    DeploymentSettings,
    PoolSettings,
    WorkerHealthCheck,
)
from capyard.kube.objects import Kind, Model, Resource

BUILTIN = "builtin"
"""The variable that tells patches about the cluster."""
INLINE_SOURCE = "inline"
"""Where the status says that a variable of the class's own spec comes from."""
VARIABLES_READY = "VariablesReady"
RULE_REASONS = ("FieldValueInvalid", "FieldValueForbidden", "FieldValueRequired", "FieldValueDuplicate")

_ClassName = Annotated[Text256, Schema("The name by which a topology asks for this class.")]
_VariableName = Annotated[Text256, Schema("The variable's name.")]


class Naming(NonEmpty):
    """How the object is named."""

    template: Annotated[Text1K, Schema("A Go template, which may use .cluster.name and .random.")] = ""


class ClassTemplate(Model):
    template_ref: TemplateRef


_Bootstrap = Annotated[ClassTemplate, Schema("The template for the workers' bootstrap configuration.")]
_Hosts = Annotated[ClassTemplate, Schema("The template for the workers' hosts.")]


class InfrastructureClass(ClassTemplate):
    """The template for what a cluster's Machines share."""

    naming: Naming = Naming()


class ControlPlaneClass(ControlPlaneSettings):
    """The template and the default settings for a cluster's control plane."""

    template_ref: TemplateRef
    machine_infrastructure: Annotated[
        ClassTemplate | None, Schema("The template for the hosts, if the control plane runs on Machines.")
    ] = None
    naming: Naming = Naming()
    health_check: ControlPlaneHealthCheck = ControlPlaneHealthCheck()


class ClassRollout(NonEmpty):
    """How Machines are replaced."""

    strategy: RolloutStrategy = RolloutStrategy()


class DeploymentClass(DeploymentSettings):
    """A sort of MachineDeployment."""

    class_name: _ClassName = field(name="class")
    bootstrap: _Bootstrap
    infrastructure: _Hosts
    naming: Naming = Naming()
    rollout: ClassRollout = ClassRollout()
    health_check: WorkerHealthCheck = WorkerHealthCheck()


class PoolClass(PoolSettings):
    """A sort of MachinePool."""

    class_name: _ClassName = field(name="class")
    bootstrap: _Bootstrap
    infrastructure: _Hosts
    naming: Naming = Naming()


class WorkerClasses(NonEmpty):
    """The sorts of worker that a topology can choose from."""

    machine_deployments: Annotated[
        tuple[DeploymentClass, ...], Schema("The sorts of MachineDeployment.", length=(1, 100), merge=("class",))
    ] = ()
    machine_pools: Annotated[
        tuple[PoolClass, ...], Schema("The sorts of MachinePool.", length=(1, 100), merge=("class",))
    ] = ()


class PatchValueSource(Model):
    """Where a value is computed from. Set one field."""

    variable: Annotated[Text256, Schema("A variable of the class, or one under builtin.")] = ""
    template: Annotated[Text10K, Schema("A Go template over the variables, which yields YAML or JSON.")] = ""


class JSONPatch(Model):
    """One change to a template."""

    op: Annotated[str, Schema("What to do at the path.", enum=("add", "replace", "remove"))]
    path: Annotated[Text512, Schema("A JSON pointer below /spec.")]
    value: Annotated[Any, Schema("A fixed value for add or replace.")] = None
    value_from: PatchValueSource | None = None


class ClassNames(Model):
    names: Annotated[tuple[Text256, ...], Schema("The worker classes' names.", length=(None, 100))] = ()


class PatchTargets(NonEmpty):
    """Where the template must be used. Any one place is enough."""

    infrastructure_cluster: Annotated[bool | None, Schema("As the cluster's infrastructure.")] = None
    control_plane: Annotated[bool | None, Schema("As the control plane or its hosts.")] = None
    machine_deployment_class: Annotated[ClassNames | None, Schema("In these sorts of MachineDeployment.")] = None
    machine_pool_class: Annotated[ClassNames | None, Schema("In these sorts of MachinePool.")] = None


class PatchSelector(Model):
    """Which templates to change."""

    api_version: GroupVersion
    kind: KindName
    match_resources: PatchTargets


class PatchDefinition(Model):
    """Changes, and the templates that they are for."""

    selector: PatchSelector
    json_patches: Annotated[tuple[JSONPatch, ...], Schema("The changes, made in order.", length=(1, 100))]


class ExternalPatch(Model):
    """Runtime extensions that compute the patch, in place of definitions."""

    generate_patches_extension: Annotated[Text512, Schema("The handler that returns the changes.")] = ""
    validate_topology_extension: Annotated[Text512, Schema("The handler that checks the patched templates.")] = ""
    discover_variables_extension: Annotated[Text512, Schema("The handler that defines further variables.")] = ""
    settings: Annotated[dict[str, str], Schema("Passed to each handler.")] = field(default_factory=dict)


class ClassPatch(Model):
    """Fits the templates to one Cluster."""

    name: Annotated[Text256, Schema("The patch's name, unique in the class.")]
    description: Annotated[Text1K, Schema("What the patch is for.")] = ""
    enabled_if: Annotated[Text256, Schema("A Go template: the patch is applied only if it yields true.")] = ""
    definitions: Annotated[tuple[PatchDefinition, ...], Schema("The changes, made in order.", length=(None, 100))] = ()
    external: ExternalPatch | None = None


class ExternalUpgrade(NonEmpty):
    """A runtime extension that plans upgrades."""

    generate_upgrade_plan_extension: Annotated[Text512, Schema("The handler that returns the steps.")] = ""


class Upgrade(NonEmpty):
    """How upgrades across several versions are planned."""

    external: ExternalUpgrade = ExternalUpgrade()


class ValidationRule(Model):
    """A test of a value, in CEL."""

    rule: Annotated[str, Schema("An expression over self, and oldSelf, that must be true.", length=(1, 4096))]
    message: Annotated[Text512, Schema("What to say if it is false.")] = ""
    message_expression: Annotated[Text1K, Schema("An expression that yields the message.")] = ""
    field_path: Annotated[Text512, Schema("The field to blame, relative to the value.")] = ""
    reason: Annotated[
        str,
        Schema(
            "The sort of error to report.",
            enum=RULE_REASONS,
            default="FieldValueInvalid",
        ),
    ] = ""


class ValueSchema(NonEmpty):
    """The values that are allowed, in the subset of OpenAPI v3 that CRDs use."""

    type: Annotated[
        str, Schema("The value's type.", enum=("object", "array", "string", "integer", "number", "boolean"))
    ] = ""
    description: Annotated[str, Schema("What the value means.", length=(1, 4096))] = ""
    example: Annotated[Any, Schema("A value to show to people.")] = None
    default: Annotated[Any, Schema("The value to use if none is given.")] = None
    enum: Annotated[tuple[Any, ...], Schema("The only values allowed.", length=(None, 100))] = ()
    format: Annotated[str, Schema("A string's format, such as ipv4.", length=(1, 32))] = ""
    pattern: Annotated[Text512, Schema("A regular expression that a string must match.")] = ""
    min_length: Annotated[Int64, Schema("The fewest characters of a string.")] = None
    max_length: Annotated[Int64, Schema("The most characters of a string.")] = None
    minimum: Annotated[Int64, Schema("The lowest number.")] = None
    maximum: Annotated[Int64, Schema("The highest number.")] = None
    exclusive_minimum: Annotated[bool | None, Schema("Whether the minimum itself is refused.")] = None
    exclusive_maximum: Annotated[bool | None, Schema("Whether the maximum itself is refused.")] = None
    items: Annotated[Any, Schema("The schema of an array's items.")] = None
    min_items: Annotated[Int64, Schema("The fewest items of an array.")] = None
    max_items: Annotated[Int64, Schema("The most items of an array.")] = None
    unique_items: Annotated[bool | None, Schema("Whether an array's items must all differ.")] = None
    properties: Annotated[Any, Schema("The schemas of an object's fields, by name.")] = None
    additional_properties: Annotated[Any, Schema("The schema of a map's values.")] = None
    required: Annotated[tuple[Text256, ...], Schema("The fields that an object must have.", length=(1, 1000))] = ()
    min_properties: Annotated[Int64, Schema("The fewest fields of an object.")] = None
    max_properties: Annotated[Int64, Schema("The most fields of an object.")] = None
    all_of: Annotated[Any, Schema("Schemas that the value must all fit.")] = None
    any_of: Annotated[Any, Schema("Schemas of which the value must fit at least one.")] = None
    one_of: Annotated[Any, Schema("Schemas of which the value must fit exactly one.")] = None
    not_: Annotated[Any, Schema("A schema that the value must not fit.")] = field(default=None, name="not")
    int_or_string: Annotated[bool | None, Schema("Allows both an integer and a string.")] = field(
        default=None, name="x-kubernetes-int-or-string"
    )
    preserve_unknown_fields: Annotated[bool | None, Schema("Allows fields that the schema does not name.")] = field(
        default=None, name="x-kubernetes-preserve-unknown-fields"
    )
    validations: Annotated[
        tuple[ValidationRule, ...], Schema("Further tests, in CEL.", length=(1, 100), merge=("rule",))
    ] = field(default=(), name="x-kubernetes-validations")
    metadata: Annotated[TemplateMetadata, Schema("Labels and annotations for other tools to read.")] = field(
        default=TemplateMetadata(), name="x-metadata"
    )


class VariableSchema(Model):
    """The values that the variable can have."""

    open_api_v3_schema: ValueSchema = field(name="openAPIV3Schema")


class VariableDefinition(Model):
    required: Annotated[bool, Schema("Whether every Cluster must give a value.")]
    schema: VariableSchema
    deprecated_metadata: Annotated[TemplateMetadata, Schema("Kept for v1beta1. Use the schema's x-metadata.")] = field(
        default=TemplateMetadata(), name="deprecatedV1Beta1Metadata"
    )


class ClassVariable(VariableDefinition):
    """A setting that a Cluster gives and the patches use."""

    name: _VariableName


class ClusterClassSpec(Model):
    """What Clusters of this class are made from."""

    infrastructure: InfrastructureClass
    control_plane: ControlPlaneClass
    workers: WorkerClasses = WorkerClasses()
    variables: Annotated[tuple[ClassVariable, ...], Schema("The settings that a Cluster gives.", length=(1, 1000))] = ()
    patches: Annotated[
        tuple[ClassPatch, ...], Schema("Changes to the templates, made in order.", length=(1, 1000))
    ] = ()
    availability_gates: AvailabilityGates = ()
    kubernetes_versions: Annotated[
        tuple[Text256, ...], Schema("The only versions that a Cluster may ask for, lowest first.", length=(1, 100))
    ] = ()
    upgrade: Upgrade = Upgrade()


class FoundDefinition(VariableDefinition):
    """One definition of a variable."""

    source: Annotated[Text256, Schema("The patch whose extension defines it, or inline.")] = field(name="from")


class FoundVariable(Model):
    """A variable, with every definition of it."""

    name: _VariableName
    definitions: Annotated[tuple[FoundDefinition, ...], Schema("Its definitions.", length=(1, 100))]
    definitions_conflict: Annotated[bool | None, Schema("Whether the definitions differ.")] = None


class ClusterClassStatus(NonEmpty):
    """What was last observed of the class."""

    conditions: Conditions = ()
    observed_generation: ObservedGeneration = None
    variables: Annotated[
        tuple[FoundVariable, ...], Schema("The variables of the spec and of extensions.", length=(None, 1000))
    ] = ()
    deprecated: DeprecatedConditions = DeprecatedConditions()


class ClusterClass(Resource):
    """A design that many Clusters share."""

    KIND = Kind("cluster.x-k8s.io", "v1beta2", "ClusterClass", "clusterclasses")

    spec: ClusterClassSpec
    status: ClusterClassStatus = ClusterClassStatus()

    def template_refs(self) -> dict[str, TemplateRef]:
        """Every reference to a template, by the path of its field."""
        spec = self.spec
        holders: dict[str, ClassTemplate | ControlPlaneClass | None] = {
            "spec.infrastructure": spec.infrastructure,
            "spec.controlPlane": spec.control_plane,
            "spec.controlPlane.machineInfrastructure": spec.control_plane.machine_infrastructure,
        }
        for path, each in self.worker_classes().items():
            holders |= {f"{path}.bootstrap": each.bootstrap, f"{path}.infrastructure": each.infrastructure}
        return {f"{path}.templateRef": holder.template_ref for path, holder in holders.items() if holder}

    def worker_classes(self) -> dict[str, DeploymentClass | PoolClass]:
        """The sorts of worker, by their paths."""
        workers = self.spec.workers
        return {
            **{f"spec.workers.machineDeployments[{each.class_name}]": each for each in workers.machine_deployments},
            **{f"spec.workers.machinePools[{each.class_name}]": each for each in workers.machine_pools},
        }

    @property
    def discovering_patches(self) -> list[ClassPatch]:
        """The patches whose extensions define variables."""
        return [each for each in self.spec.patches if each.external and each.external.discover_variables_extension]

    def variables_for(self, patch: ClassPatch) -> set[str]:
        """The names of the variables that a patch sees: the spec's, or those that its own extension defines."""
        if patch.external is None:
            return {variable.name for variable in self.spec.variables}
        found = self.status.variables
        return {variable.name for variable in found if any(each.source == patch.name for each in variable.definitions)}
