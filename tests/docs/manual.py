"""The manual's pages, with their code blocks, headings and links."""

import dataclasses
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclasses.dataclass
class Block:
    page: str
    anchor: str  # Of the heading above it.
    line: int  # Of its first line of text.
    language: str
    text: str = ""

    @property
    def place(self):
        return f"{self.page}#{self.anchor}"

    @property
    def file_name(self):
        """A guide's block that the reader saves gives its name in its first line."""
        named = re.match(r"(?:#|//) (\w+\.\w+)\n", self.text)
        return named and named[1]

    def __str__(self):
        return f"{self.page}:{self.line}"


class Page:
    def __init__(self, name, text):
        self.name = name
        self.blocks = []
        self.anchors = []
        self._headings = Counter()
        prose = []
        fence = None
        for number, line in enumerate(text.splitlines(), 1):
            if fence:
                if line.strip() == fence[2]:
                    fence = None
                else:
                    self.blocks[-1].text += line.removeprefix(fence[1]) + "\n"
            elif fence := re.match(r"([ >]*)(```+|~~~+)(.*)", line):
                self.blocks.append(Block(name, self._anchor(), number + 1, fence[3].strip()))
            elif line.startswith(("    ", "\t")) and prose[-1:] == [""]:
                self.blocks.append(Block(name, self._anchor(), number, "indented", line))
            else:
                prose.append(line)
                if heading := re.match(r"#+ (.*)", line):
                    self._add_anchor(heading[1])
        assert not fence, f"{self.blocks[-1]}: the block is not closed"
        self.prose = "\n".join(prose)
        self.spans = spans(self.prose)
        self.links = re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    def _anchor(self):
        return self.anchors[-1] if self.anchors else ""

    def _add_anchor(self, heading):
        """As GitHub makes them."""
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        self.anchors.append(f"{anchor}-{self._headings[anchor]}" if self._headings[anchor] else anchor)
        self._headings[anchor] += 1

    def section(self, heading):
        """The prose under a heading, up to the next one of its level or above."""
        level = len(heading.split()[0])
        return re.split(rf"\n#{{1,{level}}} ", self.prose.split(f"\n{heading}\n")[1])[0]


def spans(text):
    return re.findall(r"`([^`]+)`", text)


_FILES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    ROOT / "benchmarks/README.md",
    ROOT / "traces/README.md",
]
PAGES = {name: Page(name, (ROOT / name).read_text()) for name in (str(file.relative_to(ROOT)) for file in _FILES)}
GUIDES = {name: page for name, page in PAGES.items() if name.startswith("docs/guides/")}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]


def blocks(*languages):
    """Without those of the guides, which test_guides.py follows in order."""
    return [block for block in BLOCKS if block.language in languages and block.page not in GUIDES]
