"""The header of an exported function, in the C99 that is also C++."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from tracejit.export.c.interface import Parameter, Status
from tracejit.runtime.native.target import Target
from tracejit.trace import dtypes

_C_TYPES = {
    "bool": "bool",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
    "complex64": "float",
    "complex128": "double",
}
_NOTES = {
    "float16": ", as the bits of IEEE binary16",
    "bfloat16": ", as the upper 16 bits of a float",
    "complex64": ", as (real, imaginary) pairs",
    "complex128": ", as (real, imaginary) pairs",
}
_MEANINGS = {
    Status.OK: "The results are written.",
    Status.BAD_INDEX: "An index was out of bounds.",
    Status.FAILED_CHECK: "Another check failed, such as a debug.check.",
    Status.NO_MEMORY: "Working memory could not be allocated.",
    Status.BAD_POINTER: "A pointer was NULL, or two results overlap.",
    Status.BAD_SIZE: "There is no code for the given dynamic sizes.",
}
_INSTRUCTIONS = {
    "x86-64-v3": "x86-64 with AVX2, FMA, F16C and BMI2 (the level x86-64-v3)",
    "x86-64-v4": "x86-64 with AVX-512 F, BW, CD, DQ and VL (the level x86-64-v4)",
}


def _in_comment(text: str) -> str:
    """ASCII on one line, which neither opens nor closes a comment, and has no trigraph."""
    text = text.encode("unicode_escape").decode()
    return text.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ? ")


def _instructions(target: Target) -> str:
    if target.cpu in _INSTRUCTIONS:
        return _INSTRUCTIONS[target.cpu]
    features = ", ".join(sorted(target.enabled_features))
    family = "x86-64" if target.triple.startswith("x86") else "arm64"
    model = "" if target.cpu == "generic" else f" ({target.cpu} or later)"
    return f"{family}{model} with {features}" if features else family + model


def _declaration(parameter: Parameter) -> str:
    dtype = parameter.type.dtype.name
    element = _C_TYPES.get(dtype, f"{dtype}_t")
    if parameter.by_value:
        return f"{element} {parameter.identifier}"
    return f"{'' if parameter.is_result else 'const '}{element} *{parameter.identifier}"


def _description(parameter: Parameter) -> str:
    dtype = parameter.type.dtype.name
    shape = "".join(f"[{size!r}]" for size in parameter.dynamic_shape or parameter.type.shape)
    origin = "" if parameter.path == parameter.identifier else f": {_in_comment(parameter.path)}"
    return f"{'out' if parameter.is_result else 'in '} {dtype}{shape}{_NOTES.get(dtype, '')}{origin}"


def _prototype(name: str, parameters: Sequence[Parameter]) -> str:
    if not parameters:
        return f"int {name}(void);"
    declared = [_declaration(x) + ("" if x is parameters[-1] else ",") for x in parameters]
    width = min(max(map(len, declared)), 48)
    lines = [f"    {text:{width}} /* {_description(x)} */\n" for text, x in zip(declared, parameters)]
    return f"int {name}(\n{''.join(lines)});"


def _length(parameter: Parameter) -> int:
    return parameter.type.size * (1 + (parameter.type.dtype in dtypes.COMPLEX))


def header(
    name: str,
    python_name: str,
    parameters: Sequence[Parameter],
    target: Target,
    weight_bytes: int,
    arena_bytes: int,
    sizes: int,
) -> str:
    """The first `sizes` parameters are dynamic sizes."""
    heap = "heap that depends on its sizes" if sizes else f"{arena_bytes:,} bytes of heap"
    declared = ", ".join(map(_declaration, parameters[:sizes]))
    functions = "".join(
        f"int64_t {name}_length_of_{x.identifier}({declared});\n" for x in parameters if x.dynamic_shape
    )
    if functions:
        comment = "/* How many elements the dynamic arrays must have, or -1 for sizes with no code. */"
        functions = f"{comment}\n{functions}\n"
    needs = f"It needs Linux on {_instructions(target)}. The processor is not checked when it runs."
    needs = "\n * ".join(textwrap.wrap(needs, 96))
    statuses = "".join(
        f"#ifndef TRACEJIT_{status.name}\n"
        f"#define TRACEJIT_{status.name} {status.value} /* {meaning} */\n#endif\n"
        for status, meaning in _MEANINGS.items()
    )
    lengths = "".join(
        f"#define {name.upper()}_{x.identifier.upper()}_LENGTH {_length(x)}\n"
        for x in parameters
        if not x.by_value and not x.dynamic_shape
    )
    return f"""\
/* The Python function {_in_comment(python_name)}, compiled by tracejit.
 *
 *     cc program.c {name}.o -lm -pthread
 *
 * {needs}
 * The object holds {weight_bytes:,} bytes of captured arrays, and a call uses {heap}.
 */
#ifndef TRACEJIT_{name}_H
#define TRACEJIT_{name}_H

#include <stdbool.h>
#include <stdint.h>

{statuses}
/* How many elements of its C type each pointer must have. */
{lengths}
#ifdef __cplusplus
extern "C" {{
#endif

{functions}/* Returns TRACEJIT_OK or another status, after which the results hold nothing of use.
 *
 * Arrays are contiguous and in row-major order, and need no more alignment than their C type. A result
 * may overlap an argument, at the cost of a copy. Threads may call it at once, and so may a forked child.
 */
{_prototype(name, parameters)}

/* Why the calling thread's latest failed call failed, or "". The text lasts until its next failure. */
const char *{name}_error(void);

/* Use at most `count` threads from now on, or with 0 one for each processor, which is the default.
 * Returns the limit in force, which is at most {target.threads}. Results do not depend on it.
 */
int {name}_set_threads(int count);

/* Free the working memory that is kept between calls. A later call allocates it again. */
void {name}_release(void);

#ifdef __cplusplus
}}
#endif

#endif
"""
