"""A Program that runs with no Python: other lowerings where there are some, and refusals for the rest."""

from __future__ import annotations

from collections.abc import Iterator

from tracejit.api.tracing import Traced
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.native.c_functions import CFunction
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.rewriter import lowering_of, rewrite
from tracejit.trace.tracing.tracer import is_tracer
from tracejit.transforms.optimize.simplify import simplify

_USERS_OF = {
    "svd": " (and so pinv, lstsq, matrix_rank, cond and spectral norms)",
    "eigh": " (and so eigvalsh)",
    "eig": " (and so eigvals and roots)",
    "schur": " (and so sqrtm and solve_sylvester)",
}


def _external_calls(program: Program) -> Iterator[Equation]:
    """The equations that call LAPACK or Python, other than to report a failed check."""
    for equation in program.all_equations():
        is_callback = equation.primitive is callback and not isinstance(equation.params["function"], Raiser)
        if is_callback or equation.primitive is foreign_call:
            yield equation


def _with_generated_lowerings(program: Program) -> Program:
    """The Program with its lowerings chosen, so that generated code takes the place of libraries."""

    def lowered(equation: Equation, operands: list[Array]) -> list[Array] | Program:
        body = lowering_of(equation, "cpu")
        if body is None:
            return equation.primitive.bind(operands, map_programs(equation, _with_generated_lowerings))
        # A GPU has neither library, so its lowering does without.
        return (any(_external_calls(body)) and lowering_of(equation, "gpu")) or body

    return rewrite(program, lowered)


def _refusal(problem: str, fix: str, source: Source | None) -> Exception:
    return located(ValueError, f"export.save_c: {problem}, so it cannot go into a C program. {fix}", source)


def _lapack_error(name: str, source: Source) -> Exception:
    fix = "Compute it beforehand, or use solve, inv, det, cholesky, lu or qr, which can be exported."
    return _refusal(f"linalg.{name}{_USERS_OF.get(name, '')} calls LAPACK", fix, source)


def _external_call_error(equation: Equation) -> Exception:
    if equation.primitive is foreign_call:
        return _lapack_error(equation.params["routine"], equation.source)
    function: HostFunction = equation.params["function"].unwrapped()
    if function.calls_lapack:
        return _lapack_error(function.describe(), equation.source)
    fix = "Remove it, or write it in tracejit's operations and return what you want to see."
    problem = f"{function.describe()} calls Python"
    return _refusal(problem, "Turn it off." if function.holds_resources else fix, equation.source)


def standalone(traced: Traced) -> Program:
    """The function's Program, simplified, whose only calls out of compiled code are failed checks."""
    if traced.writes:
        written = traced.program.outputs[len(traced.weak)]
        source = traced.program.source_of(written)
        problem = f"the function sets a shared variable ({written.type}), which lives in Python"
        raise _refusal(problem, "Take its value as an argument, and return the new one.", source)
    if any(map(is_tracer, traced.captured)):
        problem = "the function captures a traced array, which has no value yet"
        raise _refusal(problem, "Call save_c outside jit, grad and vmap.", None)
    program = simplify(traced.program)
    for equation in _external_calls(program):
        if isinstance(routine := equation.params.get("routine"), CFunction):
            problem = f"foreign_call({routine}) calls an address in this process"
            raise _refusal(problem, "Call that function from the C program itself.", equation.source)
    if any(_external_calls(program)):
        program = simplify(_with_generated_lowerings(traced.program))
    for equation in _external_calls(program):
        raise _external_call_error(equation)
    return program
