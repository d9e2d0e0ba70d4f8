"""What `python -m tracejit` is held to is what JAX itself does."""

from tests.compat.commands import RULES, python


def test_jax_follows_the_same_rules():
    done = python(RULES, JAX_PLATFORMS="cpu")
    assert done.stdout == "passed on jax\n", done.stderr


def test_jax_has_the_same_attributes_of_arrays_and_devices():
    done = python(RULES.with_name("devices_program.py"), JAX_PLATFORMS="cpu")
    assert done.stdout == "passed on jax\n", done.stderr


def test_jax_gives_the_same_on_several_cpu_devices():
    done = python(RULES.with_name("logical_devices_program.py"), JAX_PLATFORMS="cpu")
    assert done.stdout == "passed\n", done.stderr


def test_jax_has_the_same_derivatives_in_shard_map():
    done = python("tests/sharding/jax_program.py", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    assert done.stdout == "passed on jax\n", done.stderr


def test_jax_has_the_same_dtypes_and_refusals_in_its_libraries():
    done = python(RULES.with_name("arrays_program.py"), JAX_PLATFORMS="cpu")
    assert done.stdout == "passed\n", done.stderr
