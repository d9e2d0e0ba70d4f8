"""`import jax` after `compat.install()`."""

import textwrap

import pytest

from tests.compat.commands import RULES, python


def passes(code, **variables):
    done = python("-W", "error", "-c", textwrap.dedent(code), **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_rules_of_jax_hold():
    done = python("-m", "tracejit", RULES)
    assert done.stdout == "passed on tracejit\n", done.stderr


def test_dtypes_do_not_depend_on_how_a_function_is_reached():
    done = python("-m", "tracejit", RULES.with_name("reach_program.py"))
    assert done.stdout == "passed\n", done.stderr


def test_arrays_shardings_and_devices_have_the_attributes_of_jax():
    done = python("-W", "error", "-m", "tracejit", RULES.with_name("devices_program.py"))
    assert done.stdout == "passed on tracejit\n", done.stderr


def test_one_process_can_have_several_cpu_devices():
    done = python("-W", "error", "-m", "tracejit", RULES.with_name("logical_devices_program.py"))
    assert done.stdout == "passed\n", done.stderr


def test_the_tools_that_show_what_a_program_does(tmp_path):
    done = python("-W", "error", "-m", "tracejit", RULES.with_name("tools_program.py"), tmp_path)
    assert done.stdout == "passed\n", done.stderr


def test_what_is_missing_says_so():
    output = passes("""
        import sys, tracejit
        tracejit.compat.install()
        tracejit.compat.install()
        import jax, jax.numpy as jnp
        from tests.probes import raises

        for statement, kind, name in [
            ("jax.xla_computation", AttributeError, "jax.xla_computation"),
            ("jnp.no_such_name", AttributeError, "jax.numpy.no_such_name"),
            ("jax.lax.layout", AttributeError, "jax.lax.layout"),
            ("jax.jit(abs).lower(1).compiler_ir", AttributeError, "Lowered.compiler_ir"),
            ("from jax import xla_computation", ImportError, "jax.xla_computation"),
            ("import jax._src.no_such_module", ImportError, "jax._src"),
            ("from jax.experimental import rnn; rnn.lstm(1)", NotImplementedError, "rnn.lstm"),
        ]:
            with raises(kind, name, "`jax` is tracejit"):
                exec(statement)
        with raises(AttributeError, "jax_no_such_option", "jax_enable_x64"):
            jax.config.update("jax_no_such_option", 1)
        with raises(ValueError, "jax_enable_x64", "'maybe'"):
            jax.config.update("jax_enable_x64", "maybe")
        with raises(NotImplementedError, "jax_threefry_partitionable=True"):
            jax.config.update("jax_threefry_partitionable", False)
        with raises(TypeError, "jit", "in_shardings"):
            jax.jit(abs, in_shardings="data")
        with raises(TypeError, "zeros", "NamedSharding"):
            jnp.zeros(2, out_sharding="data")
        with raises(TypeError, "the argument x", "float32[2]", "float32[3]"):
            jax.jit(lambda x: x).lower(jnp.ones(2)).compile()(jnp.ones(3))
        assert jax.Array is tracejit.Array and jnp.abs is jnp.absolute
        print(hasattr(jax, "xla_computation"), "jaxlib" in sys.modules)
    """)
    assert output == "False False\n"


def test_the_environment_variables_of_jax():
    code = """
        import tracejit
        tracejit.compat.install()
        import jax
        print(jax.numpy.ones(1).dtype, jax.numpy.arange(2)[5].dtype, tracejit.config.device)
    """
    assert (
        passes(code, JAX_ENABLE_X64="True", JAX_PLATFORMS="cpu", TRACEJIT_DEVICE="") == "float64 int64 cpu\n"
    )


def test_the_simulated_gpu():
    output = passes(
        """
        import numpy as np, tracejit
        tracejit.compat.install()
        import jax
        f = jax.jit(lambda x, i: (x[i] * 0.5, x.at[i].set(0).argmax()))
        for run in (f, f.lower(np.arange(3.0), 7).compile()):
            print(*[f"{x} {x.dtype} {x.sharding.device}" for x in run(np.arange(3.0), 7)])
        """,
        TRACEJIT_DEVICE="gpu-sim",
    )
    assert output == "1.0 float32 gpu-sim 2 int32 gpu-sim\n" * 2


def test_it_refuses_to_follow_another_jax():
    output = passes("""
        import sys, types, tracejit
        from tests.probes import raises
        sys.modules["jax"] = types.ModuleType("jax")
        with raises(RuntimeError, "already imported", "before the first"):
            tracejit.compat.install()
        print(tracejit.config.narrow_inputs, tracejit.config.bad_index)
    """)
    assert output == "False raise\n"


@pytest.mark.parametrize(
    "name", ["trees", "support", "values", "arrays", "interpreters", "layers", "transforms"]
)
def test_a_program_that_passes_on_jax(name):
    done = python("-m", "tracejit", RULES.with_name(f"{name}_program.py"))
    assert done.stdout == "passed\n", done.stderr


def test_a_module_with_no_meaning_here_imports_and_refuses_to_run():
    passes("""
        import abc, inspect, typing, tracejit
        tracejit.compat.install()
        import jax.experimental.pallas.ops.tpu.splash_attention as splash
        import jax.numpy as jnp
        from jax._src.state.types import AbstractRef
        from jax.experimental import hijax
        from tests.probes import raises

        class Own(typing.Generic[typing.AnyStr], hijax.HiPrimitive, abc.ABC):
            @hijax.aval_method
            def method(self, x: hijax.Zero | None, y: hijax.Zero[int]): ...

        own = Own("name")
        assert isinstance(own, hijax.HiPrimitive) and not isinstance(1, AbstractRef | hijax.Zero)
        assert not hasattr(own, "bind") and not hasattr(Own, "bind") and not hasattr(hijax, "__wrapped__")
        for function in Own.method, splash.splash_attention_mask.CausalMask, hijax.HiPrimitive:
            with raises(NotImplementedError, function.__name__, "`jax` is tracejit"):
                function(1)
        for compute in jnp.float8_e5m2, lambda x: jnp.zeros(x, jnp.int4), jnp.ones(1).astype:
            with raises(TypeError, "is not supported"):
                compute(jnp.float8_e4m3fn if inspect.ismethod(compute) else 1)
    """)


def test_jit_and_device_put_move_arrays_to_the_device_that_they_name():
    passes("""
        import tracejit
        tracejit.compat.install()
        import jax, jax.numpy as jnp, pytest

        (cpu,), (gpu,), x = jax.devices("cpu"), jax.devices("gpu-sim"), jnp.arange(3.0)
        there = jax.sharding.SingleDeviceSharding(gpu)
        for options in ({"device": gpu}, {"backend": "gpu-sim"}, {"out_shardings": there}):
            y = jax.jit(lambda n, x: n * x, static_argnums=0, **options)(2, x)
            assert y.device == gpu and y.committed and y.tolist() == [0, 2, 4]
        assert jax.jit(jnp.negative, device=cpu)(y).device == jax.device_put(y, cpu).device == cpu
        assert jax.make_array_from_callback((3,), there, lambda index: x[index]).device == gpu
        assert type(jax.device_put(x, cpu)) is type(x) or jax.default_backend() == "gpu"
        with pytest.raises(ValueError, match="one device, but got cpu and gpu-sim"):
            jax.jit(abs, device=cpu, in_shardings=there)
        with pytest.warns(UserWarning, match="xla_cpu_enable_fast_math will have no effect"):
            jax.jit(abs, compiler_options={"xla_cpu_enable_fast_math": True})
    """)
