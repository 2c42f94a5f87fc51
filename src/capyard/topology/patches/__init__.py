"""Fits the templates of a class to one Cluster, with the class's inline and external patches."""

from capyard.api.hooks import Holder, Item, ItemPatch
from capyard.topology.patches.pipeline import apply_patches
from capyard.topology.patches.request import Extensions, Patched, PatchRequest, Write

__all__ = ["Extensions", "Holder", "Item", "ItemPatch", "PatchRequest", "Patched", "Write", "apply_patches"]
