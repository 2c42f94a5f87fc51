"""Fits the templates of a class to one Cluster, with the class's inline and external patches."""

from capyard.topology.patches.pipeline import apply_patches
from capyard.topology.patches.request import Extensions, Holder, Item, ItemPatch, Patched, PatchRequest, Write

__all__ = ["Extensions", "Holder", "Item", "ItemPatch", "PatchRequest", "Patched", "Write", "apply_patches"]
