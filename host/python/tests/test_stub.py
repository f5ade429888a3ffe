"""The type stub, which editors show, says what the extension module does."""

import ast
import inspect
from pathlib import Path

import pytest

from oxccl import _native

STUB = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text())
CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef)}


def words(docstring):
    return (docstring or "").split()


@pytest.mark.parametrize(
    "name", ["Operations", "Queued", "Communicator", "Objects", "MessageInfo", "Request"]
)
def test_methods_have_the_same_arguments_and_docstrings(name):
    stub, native = CLASSES[name], getattr(_native, name)
    assert words(ast.get_docstring(stub)) == words(native.__doc__)
    methods = [n for n in stub.body if isinstance(n, ast.FunctionDef) and n.name[0] != "_"]
    assert {method.name for method in methods} == {key for key in vars(native) if key[0] != "_"}
    for method in methods:
        member = getattr(native, method.name)
        assert words(ast.get_docstring(method)) == words(member.__doc__)
        if callable(member):
            for argument in ast.walk(method.args):
                argument.annotation = None
            signature = str(inspect.signature(member)).replace("self, /", "self")
            assert f"({ast.unparse(method.args)})" == signature
