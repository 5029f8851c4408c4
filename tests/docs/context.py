"""What surrounds the manual's fragments to make them programs. The files in contexts/ describe their own form."""

import re
from pathlib import Path

_MARK = re.compile(r"^( *)@EXAMPLE@\n", re.MULTILINE)


def _read(name):
    """By place, as `page#anchor`."""
    _, *parts = re.split(r"^(?://|#) == (\S+)\n", (Path(__file__).parent / "contexts" / name).read_text(), flags=re.M)
    return dict(zip(parts[::2], parts[1::2], strict=True))


CONTEXTS = {"cpp": _read("cpp.in"), "python": _read("python.in"), "text": _read("text.in")}


def surround(block, text, default="@EXAMPLE@\n"):
    """`text`, which stands for the block, in the block's context."""
    context = CONTEXTS[block.language].get(block.place, default)
    result, count = _MARK.subn(lambda mark: "".join(mark[1] + line for line in text.splitlines(True)), context)
    assert count == 1, f"the context of {block.place} needs one @EXAMPLE@"
    return result
