"""What a model file may ask for. More is refused before any work is done."""

import re

MAX_NESTING = 32
"""Of branches and loops inside each other."""

MAX_NODES = 500_000
"""Of an ONNX model, once its functions are expanded."""

MAX_RANK = 32

MAX_ELEMENTS = 2**40
"""Of one tensor."""


def label(text: str) -> str:
    """A name from a file, short and harmless in a terminal or in a comment of generated code."""
    return re.sub(r"[*?\\]|[^ -~]", "_", str(text[:200]))
