"""This release, and where it is installed."""

import os

VERSION = "0.1.0"

ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
"""The package's folder, with which the name of each of its files starts."""
