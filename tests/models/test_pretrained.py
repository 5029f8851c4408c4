"""`from_pretrained` gives what the library's own gives."""

import copy
import functools

import pytest
import torch

import tensorhold as th
from tensorhold.torch import _library_hooks, from_pretrained

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

TOKENS = torch.tensor([[1, 5, 9, 2, 7]])
SMALL = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}


def names_in(loads):
    return [name for load in loads for name in load]


def tensors_of(model):
    return dict(model.state_dict()) | dict(model.named_buffers())


def assert_same_tensors(ours, theirs):
    assert type(ours) is type(theirs) and not ours.training
    expected = tensors_of(theirs)
    assert list(tensors_of(ours)) == list(expected)
    for name, tensor in tensors_of(ours).items():
        assert (tensor.dtype, tensor.device) == (expected[name].dtype, expected[name].device), name
        assert torch.equal(tensor, expected[name]), name
    # A tied weight is listed once.
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]


@torch.no_grad()
def logits_of(model):
    tokens = TOKENS.to(model.device)
    return model(tokens, **({"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})).logits


@functools.cache
def need_hub(name):
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot fetch {name} from Hugging Face: {error}")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("AutoModelForCausalLM", "openai-community/gpt2"),
        ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("T5ForConditionalGeneration", "google-t5/t5-small"),
    ],
)
def test_real_models(kind, name, device, loads, capsys):
    need_hub(name)
    cls = getattr(transformers, kind)
    ours, theirs = from_pretrained(cls, name, device_map=device), cls.from_pretrained(name, device_map=device)
    assert len(names_in(loads)) == len(list(ours.parameters())) and "tensorhold" not in capsys.readouterr().err
    assert_same_tensors(ours, theirs)
    assert torch.equal(logits_of(ours), logits_of(theirs))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("models")
    dense = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, tie_word_embeddings=True))
    dense.save_pretrained(root / "dense", max_shard_size="20KB")
    dense.half().save_pretrained(root / "dense", variant="fp16")
    dense.config.save_pretrained(root / "pickled")
    torch.save(dense.state_dict(), root / "pickled/pytorch_model.bin")
    experts = transformers.MixtralConfig(**SMALL, num_key_value_heads=2, num_local_experts=4)
    transformers.MixtralForCausalLM(experts).save_pretrained(root / "experts")
    return root


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dense", {"dtype": torch.float32}),
        ("dense", {"dtype": "bfloat16"}),
        ("dense", {"dtype": torch.float64}),
        ("dense", {"variant": "fp16", "dtype": torch.float32}),
        ("experts", {}),
        ("experts", {"dtype": torch.bfloat16}),
    ],
    ids=str,
)
def test_shards_types_variants_and_fused_experts(folders, name, options, device, loads):
    cls = transformers.AutoModelForCausalLM
    theirs = cls.from_pretrained(folders / name, device_map=device, **options)
    assert not names_in(loads)
    ours = from_pretrained(cls, folders / name, device_map=device, **options)
    assert len(names_in(loads)) >= len(list(ours.parameters()))
    assert_same_tensors(ours, theirs)
    assert torch.equal(logits_of(ours), logits_of(theirs))


def test_experts_share_their_loads(folders, loads):
    from_pretrained(transformers.AutoModelForCausalLM, folders / "experts", device_map="cpu")
    assert len(loads) == 1 and len(names_in(loads)) > 24


def test_a_pickle_or_an_unknown_release_loads_the_ordinary_way_with_one_line(folders, loads, capsys, monkeypatch):
    cls = transformers.LlamaForCausalLM

    def reason_for(folder):
        assert_same_tensors(from_pretrained(cls, folder, device_map="cpu"), cls.from_pretrained(folder))
        (line,) = [each for each in capsys.readouterr().err.splitlines() if "tensorhold" in each]
        return line

    assert "'pytorch_model.bin' is no safetensors file" in reason_for(folders / "pickled")
    from_pretrained(cls, folders / "dense", device_map="cpu")  # So that the functions are wrapped.
    loads.clear()
    monkeypatch.setattr(_library_hooks.importlib.import_module("transformers"), "__version__", "6.0.0")
    assert "transformers 6.0.0 is not among" in reason_for(folders / "dense")
    assert not names_in(loads)


@pytest.mark.parametrize("name", ["dense", "experts"])
def test_goes_to_the_gpu_and_sleeps_under_its_tag(folders, name, kernels, tag):
    cls = transformers.AutoModelForCausalLM
    allocated = torch.cuda.memory_allocated()
    ours, info = from_pretrained(cls, folders / name, tag=tag, output_loading_info=True)
    assert torch.cuda.memory_allocated() == allocated and not info["missing_keys"]
    theirs = cls.from_pretrained(folders / name, device_map="cuda")
    assert_same_tensors(ours, theirs)
    compiled = torch.compile(ours, backend="eager")
    expected, expected_compiled = logits_of(theirs), logits_of(compiled)
    assert torch.allclose(expected_compiled, expected, atol=1e-4)
    assert th.sleep(tag, keep=False) > 0
    for call in (ours, ours.generate, compiled):
        with pytest.raises(th.Error, match="asleep"), torch.no_grad():
            call(TOKENS.cuda())
    th.wake(tag)
    ours.load_state_dict(from_pretrained(cls, folders / name, device_map="cpu").state_dict())
    assert torch.equal(logits_of(ours), expected) and torch.equal(logits_of(compiled), expected_compiled)


@pytest.fixture(scope="module")
def pipeline_folder(tmp_path_factory):
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    unet = diffusers.UNet2DModel(8, block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4, **blocks)
    vqvae = diffusers.VQModel(block_out_channels=(8,), norm_num_groups=4, num_vq_embeddings=16)
    folder = tmp_path_factory.mktemp("pipeline")
    diffusers.LDMPipeline(vqvae, unet, diffusers.DDIMScheduler()).save_pretrained(folder)
    unet.save_pretrained(folder / "unet", variant="shards", max_shard_size="20KB")
    return folder


def image_of(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    return pipeline(generator=torch.manual_seed(0), num_inference_steps=2, output_type="np").images


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_diffusers_pipeline_and_model(pipeline_folder, dtype, device, loads):
    from diffusers import DiffusionPipeline, UNet2DModel

    options = {"dtype": dtype, "device_map": None if device == "cpu" else device}
    ours = from_pretrained(DiffusionPipeline, pipeline_folder, **options)
    theirs = DiffusionPipeline.from_pretrained(pipeline_folder, **options)
    assert len(names_in(loads)) == len(ours.unet.state_dict()) + len(ours.vqvae.state_dict())
    assert_same_tensors(ours.unet, theirs.unet)
    assert_same_tensors(ours.vqvae, theirs.vqvae)
    if dtype is None:
        # On the CPU theirs lie in the mapped file, where odd alignments make the convolutions round differently.
        assert (image_of(ours) == image_of(copy.deepcopy(theirs))).all()
    unet = from_pretrained(UNet2DModel, pipeline_folder, subfolder="unet", variant="shards", **options)
    assert_same_tensors(unet, theirs.unet)


def test_a_pipeline_sleeps_whole(pipeline_folder, kernels, tag):
    from diffusers import DiffusionPipeline

    allocated = torch.cuda.memory_allocated()
    pipeline = from_pretrained(DiffusionPipeline, pipeline_folder, tag=tag)
    assert pipeline.device.type == "cuda" and torch.cuda.memory_allocated() == allocated
    expected = image_of(pipeline)
    th.sleep(tag)
    with pytest.raises(th.Error, match="asleep"):
        pipeline.vqvae.decode(torch.zeros(1, 3, 8, 8, device="cuda"))
    th.wake(tag)
    assert (image_of(pipeline) == expected).all()
