"""The webhooks that keep the garbage collector, and deletions in the wrong order, from costing a machine.

They read live and need no controller of ours, so they can stand in front of anybody's.
"""

from capyard.guards.listing import Listing
from capyard.guards.registrations import configurations, listed_in
from capyard.guards.webhooks import handlers

__all__ = ["Listing", "configurations", "handlers", "listed_in"]
