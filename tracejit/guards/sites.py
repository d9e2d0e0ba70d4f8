"""Which instructions of some code need a handler, in the bytecode of each Python from 3.11 on."""

from __future__ import annotations

import dis
import functools
import inspect
import sys
import weakref
from types import CodeType
from typing import Any

from tracejit.guards.bytecode import Instruction, decode, stack_heights, variable_names
from tracejit.guards.instructions import Activation, HandlerSite

_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"
_CALLS = (_CALL, "CALL_KW", "CALL_FUNCTION_EX")
_WITH_NAME = {
    "LOAD_GLOBAL": (Activation.load_global, 1),
    "LOAD_NAME": (Activation.load_global, 0),
    "LOAD_FROM_DICT_OR_GLOBALS": (Activation.load_global, 0),
    "STORE_GLOBAL": (Activation.store_global, 0),
    "DELETE_GLOBAL": (Activation.delete_global, 0),
    "LOAD_ATTR": (Activation.load_attribute, 0 if sys.version_info < (3, 12) else 1),
    "LOAD_METHOD": (Activation.load_attribute, 0),
    "IMPORT_FROM": (Activation.load_attribute, 0),
    "LOAD_SUPER_ATTR": (Activation.load_super_attribute, 2),
    "STORE_ATTR": (Activation.store_attribute, 0),
    "DELETE_ATTR": (Activation.delete_attribute, 0),
    "IMPORT_NAME": (Activation.import_module, 0),
}
"""Instructions whose argument picks a name: the handler, and how many low bits are flags."""
_BRANCHES = [
    f"POP_JUMP{way}_IF_{value}" for way in ("", "_FORWARD", "_BACKWARD") for value in ("TRUE", "FALSE")
]
_WITHOUT_ARGUMENT: dict[str, Any] = {
    name: handler
    for handler, names in [
        (Activation.load_item, "BINARY_SUBSCR"),
        (Activation.load_slice, "BINARY_SLICE"),
        (Activation.store_item, "STORE_SUBSCR"),
        (Activation.store_slice, "STORE_SLICE"),
        (Activation.delete_item, "DELETE_SUBSCR"),
        (Activation.contains, "CONTAINS_OP"),
        (Activation.test, " ".join(_BRANCHES)),
        (Activation.test, "JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP TO_BOOL UNARY_NOT"),
        (Activation.iterate, "GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND SET_UPDATE"),
        (Activation.merge, "DICT_MERGE DICT_UPDATE GET_LEN"),
        (Activation.expose, "UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT CONVERT_VALUE FORMAT_SIMPLE"),
        (Activation.expose_second, "FORMAT_WITH_SPEC"),
        (Activation.match_class, "MATCH_CLASS"),
        (Activation.match_keys, "MATCH_KEYS"),
        (Activation.compare_identity, "IS_OP"),
    ]
    for name in names.split()
}
_OPERATORS = "+ & // << @ * % | ** >> - / ^".split()  # noqa: SIM905
_BINARY = [*_OPERATORS, *(f"{symbol}=" for symbol in _OPERATORS), "[]"]
"""By BINARY_OP's argument."""
_UNARY_POSITIVE, _HAS_FORMAT_SPEC = 5, 4
"""An argument of CALL_INTRINSIC_1, and a flag of FORMAT_VALUE's."""
_BY_NAME = ("_GLOBAL", "_GLOBALS", "_NAME")
"""The endings of the instructions that reach a global or a module."""
_NOT_ONLY_ARGUMENTS = (
    inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
    | inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
)


class HandlerSites(dict[int, HandlerSite]):
    """By offset, the instructions that read or write something that can outlive the trace."""

    operands: int | None = None
    """If the code can reach nothing but its arguments, how many it has."""


def _handler(name: str, instruction: Instruction, code: CodeType, variables: list[str]) -> tuple[Any, Any]:
    """An instruction's handler, or None, and what to pass to it."""
    start, end, _, number = instruction
    if name in _WITH_NAME:
        return _WITH_NAME[name][0], code.co_names[number >> _WITH_NAME[name][1]]
    if name in _WITHOUT_ARGUMENT:
        return _WITHOUT_ARGUMENT[name], None
    if name == "CALL_FUNCTION_EX":
        has_keywords = sys.version_info >= (3, 14) or number & 1
        return Activation.call_unpacking, (1 + has_keywords, range(start, end))
    if name in _CALLS:
        handler = Activation.call if name == _CALL else Activation.call_with_keywords
        return handler, (number, range(start, end))
    if name == "BINARY_OP":
        return Activation.load_item if _BINARY[number] == "[]" else Activation.operate, _BINARY[number]
    if name == "COMPARE_OP":
        return Activation.operate, "compare"
    if name.endswith("DEREF") and name != "DELETE_DEREF" and number >= len(variables) - len(code.co_freevars):
        access = Activation.store_cell if name == "STORE_DEREF" else Activation.load_cell
        return access, (number, variables[number])
    if name == "MAKE_FUNCTION" and code.co_cellvars:
        return Activation.make_function, list(map(variables.index, code.co_cellvars))
    if name == "FORMAT_VALUE":
        return Activation.expose_second if number & _HAS_FORMAT_SPEC else Activation.expose, None
    return Activation.expose if name == "CALL_INTRINSIC_1" and number == _UNARY_POSITIVE else None, None


def _find_sites(code: CodeType) -> HandlerSites:
    instructions, variables = decode(code), variable_names(code)
    heights, sites = stack_heights(code, instructions), HandlerSites()
    before, has_keywords = "", False
    for start, instruction in instructions.items():
        name = dis.opname[instruction.opcode]
        if start not in heights or (before == "PRECALL" == _CALL and name == "CALL"):
            continue
        if name == "PRECALL":  # which stands for the CALL after it too
            instruction = instruction._replace(end=instructions[instruction.end].end)
        handler, argument = _handler(name, instruction, code, variables)
        if before in _CALLS:
            is_positional = before == _CALL and not has_keywords
            handler, argument = Activation.after_call, (start, is_positional, handler, argument)
        if handler is not None:
            sites[start] = handler, len(variables) + heights[start] - 1, argument
        before, has_keywords = name, before == "KW_NAMES"
    has_names = any(dis.opname[x.opcode].endswith(_BY_NAME) for x in instructions.values())
    if not (code.co_flags & _NOT_ONLY_ARGUMENTS or has_names or code.co_cellvars or code.co_freevars):
        sites.operands = code.co_argcount + code.co_kwonlyargcount
    return sites


_sites: dict[int, tuple[weakref.ref[CodeType], HandlerSites]] = {}
"""By the code's id, since hashing code is slow."""


def sites_of(code: CodeType) -> HandlerSites:
    if (found := _sites.get(id(code))) is None:
        forget = functools.partial(_sites.pop, id(code))
        found = _sites[id(code)] = weakref.ref(code, forget), _find_sites(code)
    return found[1]
