"""Parses and prints each module of the standard library, which keeps an interpreter busy with varied work."""

import ast
from pathlib import Path

for module in sorted(Path(ast.__file__).parent.rglob("*.py")):
    ast.unparse(ast.parse(module.read_bytes()))
