"""Defaults and validation: pure functions of an object and its stored form, and the webhooks that call them."""

from capyard.api.admission.defaults import default
from capyard.api.admission.validation import validate
from capyard.api.admission.webhooks import handlers, webhook_configurations

__all__ = ["default", "handlers", "validate", "webhook_configurations"]
