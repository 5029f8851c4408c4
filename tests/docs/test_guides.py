"""Follows each guide from top to bottom: saves its files, runs its commands, and checks the result."""

import re
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
from commands import CHECKS, check_cmake, follow
from manual import GUIDES, ROOT
from support import CACHE, ON_STAND_IN, WITH_RUNTIME, need_torch, run

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")

# PyTorch's kernels do not run on the stand-in driver, so there a program computes with the CPU's.
_ON_HOST_KERNELS = f"""\
import sys
sys.path.append({str(ROOT / "tests/models")!r})
from host_kernels import HostKernels
from torch.nn.attention import SDPBackend, sdpa_kernel
with HostKernels(), sdpa_kernel(SDPBackend.MATH):
"""

_MAKE_MODELS = """\
import sys, tokenizers, transformers
words = tokenizers.models.WordLevel({f"w{index}": index for index in range(1024)}, "w0")
sizes = dict(vocab_size=1024, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=1)
for folder in sys.argv[1:]:
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, eos_token_id=None)).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)
"""


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A folder in which the names of the guides' models are paths of small ones."""
    need_torch()
    if not (find_spec("transformers") and find_spec("accelerate")):
        pytest.skip("needs Transformers and accelerate")
    folder = tmp_path_factory.mktemp("hub")
    run(sys.executable, "-c", _MAKE_MODELS, *MODELS, folder=folder)
    return folder


@pytest.fixture
def models(hub, folder):
    for owner in hub.iterdir():
        (folder / owner.name).symlink_to(owner)


@pytest.fixture
def follow_guide(folder, prefix):
    """Returns what each of the guide's own programs printed."""
    printed = []

    def run_python(words, folder, variables):
        need_torch()
        printed.append(run(sys.executable, *words[1:], folder=folder, variables=variables | WITH_RUNTIME))

    def run_cmake(words, folder, _variables):
        if not (folder / "CMakeLists.txt").exists():
            check_cmake(words)  # These lines install Tensorhold, which `prefix` stands for.
            return
        arguments = [word.replace("$HOME/.local", str(prefix)) for word in words[1:]]
        run(CACHE["CMAKE_COMMAND"], *arguments, folder=folder, variables={"CXX": CACHE["CMAKE_CXX_COMPILER"]})

    def run_program(words, folder, _variables):
        printed.append(run(folder / words[0], *words[1:], folder=folder))

    def follow_guide(name, python=run_python):
        for block in GUIDES[f"docs/guides/{name}.md"].blocks:
            if block.language == "sh":
                follow(block, folder, {"python": python, "build/engine": run_program} | CHECKS | {"cmake": run_cmake})
                continue
            assert block.file_name, f"{block} does not start with its file's name"
            is_wrapped = ON_STAND_IN and block.language == "python"
            text = _ON_HOST_KERNELS + textwrap.indent(block.text, "    ") if is_wrapped else block.text
            (folder / block.file_name).write_text(text)
        return printed

    return follow_guide


def mebibytes(text):
    return [int(each) for each in re.findall(r"(\d+) MiB", text)]


def test_every_guide_has_a_test():
    assert {"test_" + Path(name).stem.replace("-", "_") for name in GUIDES} - set(globals()) == set()


def test_pytorch(follow_guide):
    (_, reserved_by_pytorch), (live, reserved) = map(mebibytes, follow_guide("pytorch"))
    assert 0 < live <= reserved < reserved_by_pytorch


def test_swapping(models, follow_guide):
    (printed,) = follow_guide("swapping")
    texts = printed.splitlines()[3::2]
    assert len(texts) == 4 and texts[:2] == texts[2:] and texts[0] != texts[1]
    assert min(mebibytes(printed)) > 0


def test_large_models(models, follow_guide):
    with_budget, with_auto = follow_guide("large-models")
    assert with_budget.splitlines()[0] == with_auto.splitlines()[0]
    assert 0 < mebibytes(with_budget)[2] <= 192


def test_vllm(request, follow_guide):
    if ON_STAND_IN or not find_spec("vllm"):
        follow_guide("vllm", lambda words, folder, _: run(sys.executable, "-m", "py_compile", words[1], folder=folder))
        pytest.skip("its syntax and flags are right, but running it needs vLLM and a GPU")
    request.getfixturevalue("models")
    (printed,) = follow_guide("vllm")
    assert printed.count("Slept and woke") == 2


def test_engine(follow_guide):
    (printed,) = follow_guide("engine")
    before, after = re.findall(r"(?m)^\(.*\)", printed)
    assert before == after and "Loaded 2 tensors" in printed


def test_memory_use(follow_guide, folder):
    (printed,) = follow_guide("memory-use")
    assert mebibytes(printed)[0] == 8 and mebibytes(printed)[1] >= 20 * 32
    assert "activations" in (folder / "report.html").read_text()
