"""`from_pretrained(..., budget=...)`, and real models under a budget."""

import pytest
import torch

import tensorhold as th
from tensorhold.torch import fit, from_pretrained

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

MIB = 1 << 20
SIZES = {"vocab_size": 1024, "hidden_size": 256, "num_hidden_layers": 8, "num_attention_heads": 4}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("models")
    dense = transformers.LlamaConfig(**SIZES, intermediate_size=512, tie_word_embeddings=True)
    transformers.LlamaForCausalLM(dense).save_pretrained(root / "dense", max_shard_size="5MB")
    experts = transformers.MixtralConfig(**SIZES, intermediate_size=128, num_key_value_heads=2, num_local_experts=4)
    transformers.MixtralForCausalLM(experts).save_pretrained(root / "experts")
    return root


@pytest.fixture(autouse=True)
def kernel_devices(monkeypatch):
    """The devices for which Transformers has chosen kernels from the Hub. None is fetched."""
    devices = []

    def note(_model, device, **_options):
        devices.append(getattr(device, "type", device))

    monkeypatch.setattr("transformers.integrations.hub_kernels._kernels_kernelize", note, raising=False)
    return devices


@torch.no_grad()
def logits_of(model):
    return model(torch.tensor([[1, 5, 9, 2, 7]]).cuda()).logits.cpu()


def assert_same_state(ours, theirs):
    expected = theirs.state_dict()
    assert list(ours.state_dict()) == list(expected)
    for name, tensor in ours.state_dict().items():
        assert tensor.dtype == expected[name].dtype and torch.equal(tensor.cpu(), expected[name].cpu()), name
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("name", ["dense", "experts"])
def test_loads_the_ordinary_model_without_holding_it(folders, name, dtype, any_kernels, loads, tmp_path):
    cls, options = (
        transformers.AutoModelForCausalLM,
        {"dtype": dtype, "experts_implementation": "eager", "attn_implementation": "eager"},
    )
    budget = (8 + 2 * dtype.itemsize) * MIB
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.inference_mode():
        ours = from_pretrained(cls, folders / name, budget=budget, **options)
    destinations = {kind for load in loads for kind in load.values()}
    assert destinations == {"cuda"} and torch.cuda.max_memory_allocated() - before < budget / 3
    stats = fit(ours).stats()
    assert stats["streamed_bytes"] > 0 and stats["peak_gpu_bytes"] <= budget and ours.device.type == "cuda"
    theirs = cls.from_pretrained(folders / name, **options).cuda()
    assert_same_state(ours, theirs)
    assert torch.equal(logits_of(ours), logits_of(theirs))
    ours.save_pretrained(tmp_path)
    assert_same_state(cls.from_pretrained(tmp_path, **options), theirs)


def test_gets_the_kernels_of_the_resident_model(folders, any_kernels, kernel_devices):
    pytest.importorskip("kernels")
    cls = transformers.AutoModelForCausalLM
    theirs = cls.from_pretrained(folders / "dense", device_map="cuda", use_kernels=True)
    ours = from_pretrained(cls, folders / "dense", budget="16MiB", use_kernels=True)
    assert ours.use_kernels and kernel_devices == ["cuda", "cuda"]
    assert_same_state(ours, theirs)
    cls.from_pretrained(folders / "dense", use_kernels=True)
    assert kernel_devices[-1] == "cpu"


def test_generates_the_resident_tokens_and_keeps_a_merged_lora(folders, kernels):
    peft = pytest.importorskip("peft")
    cls, prompt = transformers.AutoModelForCausalLM, torch.tensor([[1, 5, 9]]).cuda()
    results = []
    for model in (from_pretrained(cls, folders / "dense", budget="16MiB"), from_pretrained(cls, folders / "dense")):
        tokens = model.generate(prompt, max_new_tokens=8, do_sample=False)
        torch.manual_seed(1)
        adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
        results.append((tokens, logits_of(adapted), logits_of(adapted.merge_and_unload())))
    assert all(map(torch.equal, *results))


def test_a_budget_excludes_a_tag_and_a_placement(folders, gpu):
    for option in ({"tag": "chat"}, {"device_map": "auto"}):
        with pytest.raises(ValueError, match="budget"):
            from_pretrained(transformers.AutoModelForCausalLM, folders / "dense", budget="16MiB", **option)
    with pytest.raises(th.Error, match="the least that would do"):
        from_pretrained(transformers.AutoModelForCausalLM, folders / "dense", budget="1MiB")


def test_a_write_to_a_weight_that_is_still_in_its_file_reaches_its_views_alone(folders):
    from tensorhold.torch._streaming.unread import Unread

    checkpoint, name = th.Checkpoint(folders / "experts"), "lm_head.weight"
    expected = torch.from_dlpack(checkpoint.load()[name])
    weight = Unread.of_file(checkpoint, name, None, "cpu")
    row, doubled = weight[1], torch.cat([weight, weight])
    row.zero_()
    assert torch.equal(doubled, expected.repeat(2, 1))
    expected[1] = 0
    assert torch.equal(weight, expected)


def test_the_component_of_a_pipeline_that_runs_gets_the_budget(tmp_path, any_kernels):
    diffusers = pytest.importorskip("diffusers")
    torch.manual_seed(0)
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = diffusers.UNet2DModel(4, block_out_channels=(128, 128), layers_per_block=1, add_attention=False, **blocks)
    vqvae = diffusers.VQModel(block_out_channels=(128,), layers_per_block=4, mid_block_add_attention=False)
    diffusers.LDMPipeline(vqvae, unet, diffusers.DDIMScheduler()).save_pretrained(tmp_path)
    ours = from_pretrained(diffusers.DiffusionPipeline, tmp_path, budget="44MiB")
    theirs = diffusers.DiffusionPipeline.from_pretrained(tmp_path).to("cuda")
    assert_same_state(ours.unet, theirs.unet)
    assert_same_state(ours.vqvae, theirs.vqvae)
    stats = fit(ours).stats
    sample = torch.ones(1, 3, 4, 4).cuda()
    with torch.no_grad():
        for name in ("vqvae", "unet", "vqvae"):
            arguments = (sample, 1) if name == "unet" else (sample,)
            getattr(ours, name)(*arguments)
            loads = stats()["loads"]
            assert torch.equal(getattr(ours, name)(*arguments).sample, getattr(theirs, name)(*arguments).sample)
            assert stats()["loads"] == loads and stats()["streamed_bytes"] > 0
    assert stats()["peak_gpu_bytes"] <= 44 * MIB
