"""The reference names what the product has, and nothing else. The lists of names are read from the built site."""

import ast
import html
import importlib
import inspect
import re
import shutil

import pytest
from manual import PAGES, ROOT, spans
from support import run

import tensorhold
from tensorhold import _core

INCLUDE = ROOT / "include/tensorhold"
HEADERS = sorted(str(file.relative_to(INCLUDE)) for file in INCLUDE.rglob("*.h"))
CPP_HEADERS = [header for header in HEADERS if header != "c.h" and not header.startswith("detail/")]

# Formatting puts a namespace's own declarations, and no others, at the start of a line.
_DECLARATION = re.compile(
    r"(?:class|struct|enum class) (\w+)(?: final)?(?: :.*)?$|(?:using|concept) (\w+) =|.*? (\w+)(?:\(| =|\{)"
)


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    """The HTML of the three lists, by language. `make lint` is what fails on a broken link."""
    if not (shutil.which("doxygen") and (ROOT / ".tools/mkdocs").exists()):
        pytest.skip("needs what `make docs` installs")
    site = tmp_path_factory.mktemp("site")
    run(ROOT / "scripts/build-site.sh", "--no-strict", "--site-dir", site)
    pages = {name: (site / f"reference/{name}-names.html").read_text() for name in ("cpp", "c", "python")}
    return {name: re.search(r"(?s)<article.*</article>", page)[0] for name, page in pages.items()}


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup)).removesuffix("¶")


def sections(markup, level):
    """What follows each heading of that level, by its text."""
    _, *parts = re.split(rf"(?s)<h{level} .*?>(.*?)</h{level}>", markup)
    return dict(zip(map(text_of, parts[::2]), parts[1::2], strict=True))


def expect_signatures_and_comments(names):
    """A comment must be the name's own: it follows a signature, and comes before the members."""
    assert not [name for name, markup in names.items() if name.rpartition("::")[2] not in text_of(markup)]
    comment = re.compile(r"(?s)(?:(?!doc-contents).)*doc-contents[^>]*>\s*<p>")
    assert not [name for name, markup in names.items() if not comment.match(markup)]


def read(header):
    return (INCLUDE / header).read_text()


def declared_in(header):
    """Found without Doxygen, so that a name which it misreads does not go missing unnoticed."""
    names = set()
    namespaces = []
    for line in read(header).splitlines():
        if line.startswith("namespace "):
            namespaces.append(line.split()[1])
        elif line.startswith("} // namespace"):
            namespaces.pop()
        elif re.match(r"(?!template|requires|\w+\()[\w\[]", line) and "detail" not in "::".join(namespaces):
            line = re.sub(r"\[\[.*?\]\] |TENSORHOLD_API |alignas\(\d+\) | //.*", "", line)
            if found := _DECLARATION.match(line):
                names.add("::".join([*namespaces, found[found.lastindex]]).removeprefix("tensorhold::"))
    return names


def test_no_private_name_can_clash_with_a_program_that_uses_the_namespace():
    text = re.sub(r"(?s)\nnamespace (\S*detail\S*)\n.*?\} // namespace \1\n", "", "".join(map(read, HEADERS)))
    ours = "".join(re.findall(r"(?s)\nnamespace tensorhold\n(.*?)\} // namespace tensorhold\n", text))
    named = set(re.findall(r"(?m)^(?:class|struct|namespace) (\w+);?$", ours))
    public = {part for header in CPP_HEADERS for name in declared_in(header) for part in name.split("::")}
    assert named - public == {"ViewParent"}


def test_every_header_is_listed(lists):
    assert list(sections(lists["cpp"], 2)) == CPP_HEADERS


@pytest.mark.parametrize("header", CPP_HEADERS)
def test_a_header_is_listed_with_its_names(header, lists):
    names = sections(sections(lists["cpp"], 2)[header], 3)
    assert {name for name in names if not name.startswith("operator")} == declared_in(header)
    expect_signatures_and_comments(names)


def test_a_class_shows_the_members_that_a_program_may_use(lists):
    pool = text_of(sections(lists["cpp"], 3)["MemoryPool"])
    assert "void setChunkSize(std::size_t bytes)" in pool  # Its base in `detail` has that.
    assert "mImpl" not in pool
    assert "detail::" not in text_of(lists["cpp"])


def test_headers_outside_the_umbrella_are_marked(lists):
    included = set()
    pending = {"tensorhold.h"}
    while pending:
        included.add(header := pending.pop())
        pending |= set(re.findall(r'#include "tensorhold/(?!compat/)(.*)"', read(header))) - included
    marked = {header for header, markup in sections(lists["cpp"], 2).items() if "does not include it" in markup}
    assert marked == set(CPP_HEADERS) - included


def test_every_c_name_is_listed(lists):
    names = sections(lists["c"], 2)
    declared = re.findall(r"(tensorhold_\w+)(?:\(|\)\(|;)|#define (\w+) ", read("c.h"))
    assert set(names) == {function or macro for function, macro in declared}
    expect_signatures_and_comments(names)


def public_python_names(folder):
    package = ROOT / "python/tensorhold"
    files = [each.stem for each in package.iterdir() if each.suffix == ".py" or (each / "__init__.py").exists()]
    # Its attributes exist only on an instance.
    yield from (f"tensorhold.Checkpoint.{name}" for name in vars(tensorhold.Checkpoint(folder)) if name[0] != "_")
    for path in ["tensorhold", *(f"tensorhold.{name}" for name in files if not name.startswith("_"))]:
        yield path
        module = importlib.import_module(path)
        for name in module.__all__:
            yield f"{path}.{name}"
            if isinstance(kind := getattr(module, name), type):
                yield from (f"{path}.{name}.{member}" for member in vars(kind) if not member.startswith("_"))


def test_every_python_name_is_listed_with_a_docstring(lists, folder):
    _, *parts = re.split(r'<h\d id="(tensorhold[\w.]*)"', lists["python"])
    names = dict(zip(parts[::2], parts[1::2], strict=True))
    protocols = {name for name in names if re.fullmatch(r"tensorhold\.Tensor\.__\w+__", name)}
    assert set(names) - protocols == set(public_python_names(folder))
    assert not [name for name, markup in names.items() if "<p>" not in markup]


def test_no_python_signature_has_a_private_name(lists):
    signatures = text_of(" ".join(re.findall(r"(?s)<pre>.*?</pre>", lists["python"])))
    assert "stream: StreamLike" in signatures
    assert not re.findall(r"\b_[A-Za-z]\w*", signatures)


def docstrings(statements, owner):
    """Each public name of the stub, with its docstring there and in the extension. The first overload has it."""
    definitions = {each.name: each for each in statements[::-1] if isinstance(each, ast.ClassDef | ast.FunctionDef)}
    for name, definition in definitions.items():
        if not re.match("_[A-Za-z]", name):
            compiled = vars(owner)[name]
            function = getattr(compiled, "fget", compiled)
            text = function.__nb_signature__[0][1] if hasattr(function, "__nb_signature__") else compiled.__doc__
            yield name, ast.get_docstring(definition) or "", text or ""
            if inspect.isclass(compiled):
                yield from docstrings(definition.body, compiled)


def test_the_stub_has_the_docstrings_of_the_extension():
    stub = ast.parse((ROOT / "python/tensorhold/_core.pyi").read_text())
    for name, in_stub, compiled in docstrings(stub.body, _core):
        assert " ".join(in_stub.split()) == " ".join(compiled.split()), name


def first_cells(text):
    return [name for line in text.splitlines() if line.startswith("| ") for name in spans(line.split("|")[1])]


def test_every_compatible_header_is_listed():
    headers = (ROOT / "compat/include/tensorrt_llm").rglob("*.h")
    listed = spans(PAGES["docs/reference/engines.md"].section("### Headers"))
    found = [re.split("/runtime/|/common/", str(header))[-1] for header in headers]
    assert sorted(name for name in listed if name.endswith(".h")) == sorted(found)


def variables_in(pattern, *folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".cpp", ".h", ".py"))
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def test_every_environment_variable_is_listed():
    read = variables_in(r'(?:k\w+\{\s*|environ\.get\(|environ\[)"(TENSORHOLD_\w+)"', "src", "include", "cli", "python")
    assert {
        name for name in first_cells(PAGES["docs/reference/safety.md"].prose) if name.startswith("TENSORHOLD_")
    } == read
