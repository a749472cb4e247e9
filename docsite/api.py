"""Writes the API reference from docstrings.

It inspects the live objects, because the blocking and asyncio twins are made at run time.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_type_hints

from msgspec import Struct

from docsite.api_layout import PAGES, Entry, Page
from docsite.markup import NOTICE, document, fenced, fill, link_to, paragraphs
from docsite.signatures import call_text, laid_out, type_text, value_text, with_public_types

_NOTICE = NOTICE.format(source="docstrings and docsite/api_layout.py")
_INTERNAL = re.compile(r"It\s+is\s+internal\.")
_NOTHING_NEW = re.compile(r"^The asyncio form of `\w+`(:[^.]*)?\.\s*")
_INTRODUCTION = """\
These pages describe every public class and function, from the docstrings that `help()` and your editor also show.

- A duration is a number of seconds or a `timedelta`.
- Most calls that wait on the store have an asyncio twin whose name starts with `a`, such as `aenqueue`. The two are
  listed together.
- A default of `...` means that you can leave the parameter out. The text or the linked guide says what happens then.
- In a signature, `P` stands for a task's parameters and `R` for its result. Any other single letter stands for
  a type of your own, which is the same throughout that signature."""

_PLACES = {entry.value: (page, entry) for page in PAGES for entry in page.entries if not entry.source}


def pages() -> dict[str, str]:
    """Return the text of each page, by its path in `docs/reference`."""
    return {"api.md": _overview()} | {f"api/{page.file}": _page(page) for page in PAGES}


def _overview() -> str:
    blocks = ["# API reference", _NOTICE, _INTRODUCTION]
    for page in PAGES:
        links = [link_to(_heading(entry), f"api/{page.file}") for entry in page.entries]
        blocks += [f"## [{page.title}](api/{page.file})", ",\n".join(links)]
    return document(*blocks)


def _page(page: Page) -> str:
    blocks = [f"# {page.title}", _NOTICE, fill(page.about)]
    for section, entries in page.sections.items():
        blocks += [f"## {section}"] if section else []
        for entry in entries:
            blocks += [f"{'###' if section else '##'} `{_heading(entry)}`", *_entry(entry)]
    return document(*blocks)


def _heading(entry: Entry) -> str:
    """Return the path to import, or just the name of a class that users get from a call and never import."""
    return entry.path if entry.show_module else entry.name


def _entry(entry: Entry) -> list[str]:
    if entry.source:
        return _from_source(entry)
    value = entry.value
    if not inspect.isclass(value):
        return [fenced("py", call_text(entry.name, value)), *_function_text(entry)]
    return [_outline(entry), *paragraphs(value.__doc__), _bases(value), *_members(entry)]


def _function_text(entry: Entry) -> list[str]:
    """Return a function's docstring, or a link to its blocking twin if that has the same one."""
    for page, other in _PLACES.values():
        if entry.name == f"a{other.name}" and entry.value.__doc__ == other.value.__doc__:
            return [f"The asyncio form of {link_to(_heading(other), page.file)}."]
    return paragraphs(entry.value.__doc__)


def _outline(entry: Entry) -> str:
    """Return a class's values, its constructor or its fields, whichever a user needs."""
    cls = entry.value
    if issubclass(cls, Enum):
        return fenced("py", *(f"{each.name} = {value_text(each)}" for each in cls))
    if entry.show_constructor:
        plain_error = issubclass(cls, Exception) and not inspect.isfunction(cls.__init__)
        return "" if plain_error else fenced("py", call_text(entry.name, cls))
    if entry.show_fields and issubclass(cls, Struct):
        hints = get_type_hints(cls)
        public = [name for name in cls.__struct_fields__ if not name.startswith("_")]
        return fenced("py", *(f"{name}: {type_text(hints[name])}" for name in public))
    return ""


def _public_bases(cls: type) -> Iterator[str]:
    for base in cls.__bases__:
        if base in _PLACES:
            page, entry = _PLACES[base]
            yield link_to(_heading(entry), page.file)
        elif base.__module__.startswith("treadle"):
            yield from _public_bases(base)
        elif issubclass(base, Exception):
            yield f"`{base.__module__}.{base.__name__}`".replace("builtins.", "")


def _bases(cls: type) -> str:
    bases = list(_public_bases(cls))
    listed = " and ".join(filter(None, [", ".join(bases[:-1]), *bases[-1:]]))
    return fill(f"It derives from {listed}.") if bases else ""


def public_members(cls: type) -> dict[str, Any]:
    """Return a class's methods and properties, except internal ones and those of a base that has its own entry."""
    elsewhere = {each for base in cls.__mro__[1:] if base in _PLACES for each in base.__mro__}
    found = {}
    for owner in reversed(cls.__mro__):
        if owner.__module__.startswith("treadle") and owner not in elsewhere:
            found |= vars(owner)
    return {
        name: member
        for name, member in found.items()
        if (inspect.isfunction(member) or isinstance(member, property))
        and not name.startswith("_")
        and not _INTERNAL.search(member.__doc__ or "")
    }


def _members(entry: Entry) -> Iterator[str]:
    members, instance = public_members(entry.value), entry.instance or entry.name
    twins = {name: twin for name in members for twin in (f"a{name}", f"a{name}_") if twin in members}
    for name, member in members.items():
        if name in twins.values():
            continue
        yield f"### `{instance}.{name}`"
        forms = [name, twins[name]] if name in twins else [name]
        if isinstance(member, property):
            yield fenced(
                "py", f"{instance}.{name}: {type_text(inspect.signature(member.fget).return_annotation)}"
            )
        else:
            yield fenced(
                "py", *(call_text(f"{instance}.{form}", members[form], method=True) for form in forms)
            )
        yield from paragraphs(member.__doc__)
        of_twin = members[forms[-1]].__doc__
        if of_twin != member.__doc__ and (news := _NOTHING_NEW.sub("", of_twin)):
            yield from paragraphs(f"`{forms[-1]}`: {news}")


def _from_source(entry: Entry) -> list[str]:
    """Describe a name without importing it, since Django's tasks need a configured project."""
    package = Path(find_spec("treadle").origin).parent
    file = package.joinpath(*entry.source.split(".")[1:]).with_suffix(".py")
    node = next(
        each for each in ast.parse(file.read_text("utf-8")).body if getattr(each, "name", "") == entry.name
    )
    text = paragraphs(ast.get_docstring(node))
    if isinstance(node, ast.ClassDef):
        return text
    parameters = re.split(r", (?![^\[]*\])", ast.unparse(node.args).replace("=", " = ").replace("'", '"'))
    parameters = [with_public_types(each) for each in parameters]
    return [fenced("py", laid_out(entry.name, parameters, ast.unparse(node.returns))), *text]
