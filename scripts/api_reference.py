"""Write docs/api from the docstrings: an index, and a page for each public module.

Run it with `make api-reference`. The text depends on the package's source alone, and not on the version of
Python or of any other library.
"""

import ast
import enum
import functools
import importlib
import inspect
import itertools
import pathlib
import re
import sys
import textwrap

import tracejit
from tracejit.api.inspection.explain import Explanation
from tracejit.numpy.indexing.updates import IndexedElements
from tracejit.runtime.process.forks import cached_property
from tracejit.trace.array import Concrete
from tracejit.trace.boundary import unwrap
from tracejit.trace.ir.program import Program

FOLDER = pathlib.Path(__file__).resolve().parent.parent / "docs" / "api"
NOTICE = "<!-- `make api-reference` writes this page. To change it, edit the docstrings. -->"

LAZY_MODULES = ["tracejit.experimental", "tracejit.export", "tracejit.sparse", "tracejit.typing"]
"""Public, but in no `__all__`, since `import tracejit` does not load them."""
DISTRIBUTIONS = "tracejit.scipy.stats"
"""Its modules are small, so they are sections of its page."""
RETURNED = {"x.at[index]": IndexedElements, "explain(f, *args)": Explanation, "make_ir(f)(*args)": Program}
"""Classes that users meet only as results."""
NOT_CONSTRUCTED = {"Array", "Device", "Exported", "Shared"}
"""A function makes these, so their constructors are not shown."""
INTERNAL = {
    "Array": {
        "address",
        "concretize",
        "host",
        "owner",
        "pin",
        "to_numpy",
        "type",
        "weakness",
        "with_weak_type",
    },
    "Config": {"base", "codegen", "declare"},
    "Primitive": {"user_functions"},
    "Key": {"dtypes"},
    "Mesh": {"box", "normal"},
    "NamedSharding": {"layout"},
    "PartitionSpec": {"mesh_axes"},
    "Program": {"all_equations", "definitions", "effects", "ignoring", "named", "names", "source_of", "uses"},
    "IndexedElements": {"array", "index"},
    "ShapeDtypeStruct": {"type", "weakness"},
    "Shared": {"held", "lock", "snapshot", "type"},
    "custom_jvp": {"user_functions"},
    "custom_vjp": {"user_functions"},
    "custom_vmap": {"user_functions"},
}
"""Members that have no underscore only because other files of the package use them."""
LIBRARIES = {"jaxtyping": "jaxtyping", "numpy": "NumPy", "optree": "optree"}


# What is public.


def is_ours(value):
    """A public wrapper has our module's name, but may hold another library's function."""
    return str(getattr(unwrap(value), "__module__", "")).partition(".")[0] == "tracejit"


def public_names(module):
    """A module's `__all__`, or without one the functions that it defines. Their values come with them."""
    own = [
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    ]
    names = sorted(getattr(module, "__all__", own), key=lambda name: (name.lower(), name))
    return {name: getattr(module, name) for name in names}


@functools.cache
def public_modules():
    found = [tracejit, *map(importlib.import_module, LAZY_MODULES)]
    for module in found:
        found += [x for x in public_names(module).values() if inspect.ismodule(x) and x not in found]
    return sorted(found, key=lambda module: module.__name__)


def contents(module):
    return {name: value for name, value in public_names(module).items() if not inspect.ismodule(value)}


def our_classes(cls):
    """Those that give a class its members, bases first. An Array with data has a few more."""
    bases = [base for base in reversed(cls.__mro__) if is_ours(base)]
    return [Concrete, *bases] if cls is tracejit.Array else bases


def members(cls):
    """A class's public methods and attributes. The value is None for one that is only annotated."""
    found = {}
    for base in our_classes(cls):
        found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    hidden = INTERNAL.get(cls.__name__, ())
    names = sorted((name for name in found if name[0] != "_" and name not in hidden), key=str.lower)
    return {name: found[name] for name in names}


@functools.cache
def originals():
    """The module and the name under which each of our functions, classes and dtypes is described, by id."""

    def claim(module, name, value):
        is_inside = f"{unwrap(value).__module__}.".startswith(f"{module.__name__}.")
        return name == getattr(value, "__name__", name), len(module.__name__) * is_inside

    places = [(module, *item) for module in public_modules() for item in contents(module).items()]
    found = {}
    for module, name, value in sorted(
        (place for place in places if is_ours(place[2])), key=lambda place: claim(*place), reverse=True
    ):
        found.setdefault(id(unwrap(value)), (module, name))
    return found


# What only the source says.


@functools.cache
def syntax(module):
    return ast.parse(inspect.getsource(module))


def note_in(tree, name):
    """The string that follows an assignment to the name, which is how a value gets a docstring."""
    for statement, following in itertools.pairwise(tree.body + getattr(tree, "orelse", [])):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr):
            names = [x for x in ast.walk(statement) if isinstance(x, ast.Name)]
            is_assigned = any(x.id == name and isinstance(x.ctx, ast.Store) for x in names)
            if is_assigned and isinstance(following.value, ast.Constant):
                return following.value.value
    branches = (note_in(x, name) for x in tree.body if isinstance(x, ast.If))
    return next(filter(None, branches), None)


def source_of(module, name):
    """Follow imports to the name of the module, ours or not, that binds a name, and to its name there."""
    for statement in syntax(module).body:
        for alias in statement.names if isinstance(statement, ast.ImportFrom) else []:
            if (alias.asname or alias.name) == name:
                if statement.module.partition(".")[0] != "tracejit":
                    return statement.module, alias.name
                return source_of(sys.modules[statement.module], alias.name)
    return module.__name__, name


def field_note(cls, name):
    for base in our_classes(cls):
        for statement in syntax(sys.modules[base.__module__]).body:
            is_base = isinstance(statement, ast.ClassDef) and statement.name == base.__name__
            if is_base and (note := note_in(statement, name)):
                return note
    return None


# Markdown.


class Spelt(str):
    """Text that a signature shows without quotes."""

    def __repr__(self):
        return str(self)


def spelt(default):
    if type(default) is object:  # it stands for an argument that was left out
        return Spelt("...")
    if isinstance(default, type):
        return Spelt(default.__name__)
    if isinstance(default, str):
        return Spelt(f'"{default}"')
    if isinstance(default, tuple):
        return tuple(map(spelt, default))
    if default is None or type(default) in (bool, int, float) or default == frozenset():
        return default
    if isinstance(default, frozenset):
        return Spelt(f"{{{', '.join(sorted(repr(spelt(x)) for x in default))}}}")
    if isinstance(default, enum.Enum):
        return Spelt(f"{type(default).__name__}.{default.name}")
    raise TypeError(f"api_reference: the default {default!r} has no stable spelling. Add one to `spelt`.")


def signature(function, is_method=False):
    parameters = [
        x.replace(annotation=x.empty, default=x.empty if x.default is x.empty else spelt(x.default))
        for x in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters[is_method:]))


def prose(docstring):
    """A docstring as Markdown. Outside code and *emphasis*, what would become markup is escaped."""
    pieces = re.split(r"(`[^`]*`|(?<= )\*\w+\*(?!\w))", inspect.cleandoc(docstring))
    pieces[::2] = [re.sub(r"([*<])(?=\S)|(?<=\S)(\*)", r"\\\g<0>", piece) for piece in pieces[::2]]
    return "".join(pieces)


def item(title, text, anchor=None):
    target = f'<a id="{anchor}"></a>' if anchor else ""
    return f"- {target}**`{title}`**\n{textwrap.indent(text, '  ')}"


def page_of(module):
    is_section = module.__name__.startswith(f"{DISTRIBUTIONS}.")
    return f"{DISTRIBUTIONS if is_section else module.__name__}.md"


def path_of(module):
    """The name by which users import it. A distribution's file is in a subfolder, which they never name."""
    is_section = module.__name__.startswith(f"{DISTRIBUTIONS}.")
    return f"{DISTRIBUTIONS}.{module.__name__.rpartition('.')[2]}" if is_section else module.__name__


def link(module, name, here):
    if module is here:
        return f"[`{name}`](#{name})"
    return f"[`{path_of(module).removeprefix('tracejit.')}.{name}`]({page_of(module)}#{name})"


def describe_members(cls, here):
    """A list of the members with a docstring, and then the others by name."""
    items, plain, borrowed = [], [], []
    for name, member in members(cls).items():
        function = member.__func__ if isinstance(member, classmethod) else member
        if inspect.isfunction(function):
            module, original = originals().get(id(unwrap(function)), (None, None))
            if original == name and module is tracejit.numpy:
                borrowed.append(f"`{name}`")
            elif module:
                items.append(f"- **`{name}`** is {link(module, original, here)}.")
            else:
                owner = f"{cls.__name__}." * isinstance(member, classmethod)
                items.append(item(owner + name + signature(function, True), prose(function.__doc__)))
        elif isinstance(member, property | cached_property) and member.__doc__:
            items.append(item(name, prose(member.__doc__)))
        elif note := field_note(cls, name):
            items.append(item(name, prose(note)))
        else:
            plain.append(f"`{name}`")
    if plain:
        label = "Members" if issubclass(cls, enum.Enum) else "Other attributes" if items else "Attributes"
        items.append(f"- {label}: {', '.join(plain)}.")
    if borrowed:
        label = "Methods that are the functions of [`tracejit.numpy`](tracejit.numpy.md)"
        items.append(textwrap.fill(f"- {label}: {', '.join(borrowed)}.", 110, subsequent_indent="  "))
    return "".join(f"\n{text}" for text in items)


def describe_class(name, cls, here):
    if issubclass(cls, BaseException):
        title = f"class {name}({', '.join(base.__name__ for base in cls.__bases__)})"
    else:
        has_constructor = any({"__init__", "__new__"} & set(vars(base)) for base in our_classes(cls))
        is_called = has_constructor and name not in NOT_CONSTRUCTED and not issubclass(cls, enum.Enum)
        title = f"class {name}{signature(cls) if is_called else ''}"
    return title, prose(cls.__doc__) + describe_members(cls, here)


def describe(module, name, value):
    home, bound = source_of(module, name)
    is_imported = home.partition(".")[0] != "tracejit"
    if not is_imported and (note := note_in(syntax(sys.modules[home]), bound)):
        return item(name, prose(note))
    if isinstance(value, str):
        return f'- **`{name}`** is `"{value}"`.'
    if not is_ours(value):
        library = (home if is_imported else unwrap(value).__module__).partition(".")[0]
        return f"- **`{name}`** is {LIBRARIES[library]}'s."
    if (original := originals()[id(unwrap(value))]) != (module, name):
        return f"- **`{name}`** is {link(*original, module)}."
    if inspect.isclass(value):
        title, text = describe_class(name, value, module)
    elif isinstance(value, tracejit.numpy.ufunc):
        title, text = name + signature(value.func), prose(value.__doc__) + " It is a [`ufunc`](#ufunc)."
    elif inspect.isfunction(value):
        title, text = name + signature(value), prose(value.__doc__)
    elif isinstance(value, type(tracejit.numpy.float32)):
        title, text = name, "A dtype. Calling it makes an Array."
    else:
        title, text = name, prose(value.__doc__) + describe_members(type(value), module) * (name == "config")
    return item(title, text, anchor=name)


def section(module, level):
    entries = "\n".join(describe(module, *entry) for entry in contents(module).items())
    return [f"{'#' * level} `{path_of(module)}`", prose(module.__doc__), *filter(None, [entries])]


def page(module):
    blocks = section(module, 1)
    if module.__name__ == DISTRIBUTIONS:
        blocks += [
            block for x in filter(inspect.ismodule, public_names(module).values()) for block in section(x, 2)
        ]
    if module is tracejit:
        for title, cls in RETURNED.items():
            blocks += [f"## The result of `{title}`", prose(cls.__doc__)]
            blocks += [describe_members(cls, module).lstrip()]
    return "\n\n".join([NOTICE, *blocks]) + "\n"


def index(modules):
    introduction = (
        "Each public name, with its signature and its docstring. A default of `...` means that the argument\n"
        "may be left out. For topics and examples, see the [manual](../../README.md#manual)."
    )
    rows = ["| Module | Contents |", "|---|---|"]
    for module in modules:
        summary = " ".join(prose(module.__doc__).split("\n\n")[0].split())
        rows.append(f"| [`{module.__name__}`]({page_of(module)}) | {summary} |")
    return "\n\n".join([NOTICE, "# API reference", introduction, "\n".join(rows)]) + "\n"


def pages():
    """The text of each file of docs/api, by its name."""
    modules = [
        module
        for module in public_modules()
        if module.__name__ == DISTRIBUTIONS or (contents(module) and page_of(module) != f"{DISTRIBUTIONS}.md")
    ]
    texts = {"README.md": index(modules), **{page_of(module): page(module) for module in modules}}
    # Only the entries that something links to keep their anchors.
    linked = {
        (target or file, name)
        for file, text in texts.items()
        for target, name in re.findall(r"\]\(([\w.]*)#(\w+)\)", text)
    }
    return {
        file: re.sub(r'<a id="(\w+)"></a>', lambda x, file=file: x[0] * ((file, x[1]) in linked), text)
        for file, text in texts.items()
    }


def main():
    texts = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.glob("*.md"):
        if path.name not in texts:
            path.unlink()
    for name, text in texts.items():
        (FOLDER / name).write_text(text, encoding="utf-8")
    print(f"Wrote {len(texts)} pages to docs/api.")


if __name__ == "__main__":
    main()
