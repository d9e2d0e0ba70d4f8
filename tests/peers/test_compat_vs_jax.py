"""What `python -m tracejit` is held to is what JAX itself does."""

from tests.compat.commands import RULES, python


def test_jax_follows_the_same_rules():
    done = python(RULES, JAX_PLATFORMS="cpu")
    assert done.stdout == "passed on jax\n", done.stderr
