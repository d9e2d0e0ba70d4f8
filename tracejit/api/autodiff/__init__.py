"""`grad` and its relatives, and custom derivative rules."""

from tracejit.api import annotations
from tracejit.api.autodiff import checkpoint, custom

annotations.forwarding_modules.update({checkpoint.__name__, custom.__name__})
