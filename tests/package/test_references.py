"""The reference pages have every public call, and no page names one that is gone."""

import importlib
import inspect
import re

import pytest
from shell import ROOT

C_PAGE, PYTHON_PAGE = ((ROOT / "docs" / name).read_text() for name in ("c.md", "python.md"))


def words(paths):
    return {word for path in paths for word in re.findall(r"\w+", path.read_text())}


def test_c_page_has_every_call_type_and_macro():
    headers = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in ROOT.glob("include/**/*.h")), flags=re.S)
    calls = re.findall(r"^HK_API [^(]*?(hk_\w+)\(", headers, re.MULTILINE)
    assert len(calls) == len(re.findall(r"^HK_API ", headers, re.MULTILINE))
    types = re.findall(r"^(?:}|typedef .*) \*?(hk_\w+);", headers, re.MULTILINE)
    macros = re.findall(r"^#define (?!HK_API)(HK_\w+)", headers, re.MULTILINE)
    assert [name for name in (*calls, *types, *macros) if f"`{name}`" not in C_PAGE] == []


def test_pages_name_nothing_that_is_gone():
    known = words(path for folder in ("include", "src") for path in (ROOT / folder).rglob("*") if path.is_file())
    named = words([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    assert [name for name in named - known if re.match("hk_.|HK_.", name)] == []


def signature(name, function):
    """As the page writes it: with the defaults, and no types."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    return name + str(bare).replace("'", '"')


def entries(module):
    """What the page must have for each public name. A method that overrides another adds nothing."""
    for name in module.__all__:
        value = getattr(module, name)
        if not inspect.isclass(value):
            blocking = name.removeprefix("i")
            yield signature(blocking if blocking in module.__all__ else name, value)
            continue
        yield signature(name, value) if name == "Table" else name
        for owner in (owner for owner in value.__mro__ if owner.__module__.startswith("hotkeel")):
            inherited = {member for base in owner.__bases__ for member in dir(base)}
            for member in {*vars(owner), *inspect.get_annotations(owner)} - inherited:
                if not member.startswith("_"):
                    method = vars(owner).get(member)
                    yield signature(member, method) if inspect.isfunction(method) else member


@pytest.mark.parametrize("name", ["hotkeel", "hotkeel.cluster", "hotkeel.torch"])
def test_python_page_has_every_call_with_its_arguments(name, request):
    if name == "hotkeel.cluster":
        request.getfixturevalue("needs_cluster")
    if name == "hotkeel.torch":
        pytest.importorskip("torch")
    wanted = entries(importlib.import_module(name))
    assert [entry for entry in wanted if not re.search(rf"[`.]{re.escape(entry)}`", PYTHON_PAGE)] == []
