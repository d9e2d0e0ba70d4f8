"""Settings for every test."""

from tracejit import config

# A rewrite that makes an ill-formed Program then fails where it does so, and not further down.
config.update("check_ir", True)
