"""Fail if core gzips to 10 KB or more, measured as a compiled TypeScript bundle is.

Comments, docstrings, annotations and the bodies of `Protocol` and `TypedDict` classes are excluded.
"""

import ast
import gzip
import sys
from pathlib import Path

LIMIT_BYTES = 10 * 1024
DOCUMENTED_NODES = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
TYPE_ONLY_BASES = {"Protocol", "TypedDict"}
CORE = Path(__file__).parent.parent / "packages/core/src/agentskit/core"


def strip_types_and_docs(source: str) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, DOCUMENTED_NODES) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
        match node:
            case ast.ClassDef(bases=bases) if TYPE_ONLY_BASES & set(map(ast.unparse, bases)):
                node.body = [ast.Pass()]
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                node.returns = None
            case ast.arg():
                node.annotation = None
            case ast.AnnAssign():
                node.annotation = ast.Name("_")  # A dataclass field needs one to exist.
    return ast.unparse(tree)


if __name__ == "__main__":
    sources = (path.read_text("utf-8") for path in sorted(CORE.rglob("*.py")))
    size = len(gzip.compress("\n".join(map(strip_types_and_docs, sources)).encode(), 9))
    print(f"core is {size:,} bytes gzipped; the limit is {LIMIT_BYTES:,}")
    sys.exit(size >= LIMIT_BYTES)
