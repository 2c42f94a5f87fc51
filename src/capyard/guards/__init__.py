"""The webhooks that keep the garbage collector, and deletions in the wrong order, from costing a machine.

They read live and need no controller of ours, so they can stand in front of anybody's.
"""

from capyard.guards.webhooks import configurations, handlers

__all__ = ["configurations", "handlers"]
