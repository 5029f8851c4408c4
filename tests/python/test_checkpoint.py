"""Loading and saving, against what the safetensors package and NumPy read and write."""

import ctypes
import io
import json
import math
import os
import shutil
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support import INTEGERS, LAYOUTS, NUMPY_TYPES, Foreign, assert_same, filled, run_python, sample

import tensorhold as th
import tensorhold.torch

# The format's name, then ours and the bits.
TYPES = {
    "BOOL": ("bool", 8),
    "F4": ("float4_e2m1fn", 4),
    "F6_E2M3": ("float6_e2m3fn", 6),
    "F6_E3M2": ("float6_e3m2fn", 6),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E8M0": ("float8_e8m0fnu", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "BF16": ("bfloat16", 16),
    "C64": ("complex64", 64),
    **{f"F{bits}": (f"float{bits}", bits) for bits in (16, 32, 64)},
    **{f"{name[0].upper()}{np.iinfo(name).bits}": (name, np.iinfo(name).bits) for name in INTEGERS},
}
INDEX = "model.safetensors.index.json"
both_reads = pytest.mark.parametrize("direct", [False, True], ids=["cached", "direct"])


def write_random(path, seed, kinds=TYPES):
    """Without padding or order, so that wide types lie at odd offsets."""
    random = np.random.default_rng(seed)
    entries = [(kind, [*random.integers(1, 6, rank).tolist(), 4]) for kind in kinds for rank in (0, 1, 3)]
    entries += [(kind, shape) for kind in kinds for shape in ([0], [3, 0, 2], [], [3]) if TYPES[kind][1] >= 8]
    entries += [(kind, [0, 4]) for kind in kinds]
    header, data = {"__metadata__": {"seed": str(seed), "é\n": '"\0'}}, b""
    for place in random.permutation(len(entries)):
        kind, shape = entries[place]
        end = len(data) + math.prod(shape) * TYPES[kind][1] // 8
        header[f'{kind}."层\\{place}'] = {"dtype": kind, "shape": shape, "data_offsets": [len(data), end]}
        data += random.integers(0, 2 if kind == "BOOL" else 256, end - len(data), "uint8").tobytes()
    text = json.dumps(dict(sorted(header.items())), ensure_ascii=seed % 2 == 0).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def ours(tensors):
    on_host = {name: tensor.to("cpu") for name, tensor in tensors.items()}
    return {name: (t.dtype, t.shape, ctypes.string_at(t.data_ptr, t.nbytes)) for name, t in on_host.items()}


def theirs(*paths):
    entries = [entry for path in paths for entry in safetensors.deserialize(path.read_bytes())]
    return {name: (TYPES[each["dtype"]][0], tuple(each["shape"]), bytes(each["data"])) for name, each in entries}


def noise(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).uniform(0, 100, shape)
    return np.asarray(values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def weights(seed=0):
    return {f"w{index}": noise((4, 8), seed=seed + index) for index in range(4)}


def assert_holds(tensors, expected):
    assert sorted(tensors) == sorted(expected)
    for name, values in expected.items():
        assert_same(tensors[name].to("cpu"), values)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def checkpoint_of(path, **arrays):
    safetensors.numpy.save_file(arrays, path)
    return th.Checkpoint(path)


@pytest.mark.parametrize("seed", range(2))
@both_reads
def test_every_type_loads_and_saves_as_safetensors_reads_it(path, memory, seed, direct):
    expected = theirs(write_random(path, seed))
    checkpoint = th.Checkpoint(path)
    assert len({info.dtype for info in checkpoint.tensors.values()}) == 22
    assert checkpoint.tensors == {name: (kind, shape, len(data)) for name, (kind, shape, data) in expected.items()}
    assert checkpoint.files == [str(path)]
    tensors = checkpoint.load(memory=memory, direct=direct)
    assert {tensor.memory for tensor in tensors.values()} == {memory}
    assert th.save(tensors, path, metadata=checkpoint.metadata) == str(path)
    assert ours(tensors) == expected == theirs(path)
    with safetensors.safe_open(path, "numpy") as saved:
        assert saved.metadata() == checkpoint.metadata == {"seed": str(seed), "é\n": '"\0'}


@both_reads
def test_a_tensor_larger_than_the_staging_buffers_loads_whole_and_in_parts(path, memory, direct):
    values = np.random.default_rng(1).integers(0, 2**31, (3, 130, 7001), "int32")
    checkpoint = checkpoint_of(path, a=values, b=values[1])
    assert_holds(checkpoint.load(memory=memory, direct=direct), {"a": values, "b": values[1]})
    for key in (np.s_[1:], np.s_[:, 5:9], np.s_[..., 1:7000], np.s_[..., 17:5000], np.s_[1:, 3:120, 6000:]):
        assert_holds(checkpoint.load(["a"], memory, slices={"a": key}, direct=direct), {"a": values[key]})
    assert_holds(checkpoint.load("a", memory, dtype={"a": "int64"}, direct=direct), {"a": values.astype("int64")})


def test_a_checkpoint_may_have_no_tensors(path, memory):
    safetensors.numpy.save_file({}, path)
    assert th.load(path, memory) == {}
    th.save({}, path)
    assert theirs(path) == {}


def test_results_outlive_the_file(path, memory):
    th.save(weights(), path)
    tensors = th.load(path, memory)
    path.write_bytes(bytes(path.stat().st_size))
    assert_holds(tensors, weights())


@pytest.mark.parametrize("spell", [str, os.fsencode], ids=["str", "bytes"])
def test_a_path_need_not_be_utf8(tmp_path, spell):
    path = tmp_path / os.fsdecode(b"caf\xe9 1.safetensors")
    assert th.save(weights(), spell(path)) == str(path)
    assert_holds(th.load(spell(path)), weights())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_are_saved_in_row_major_order(path, layout):
    values = LAYOUTS[layout](sample())
    th.save({"a": values}, path)
    assert_same(safetensors.numpy.load_file(path)["a"], values)
    assert_same(np.load(th.save(values, path.with_suffix(".npy"))), values)


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_npy_files_of_any_version_and_order_load_as_numpy_reads_them(tmp_path, memory, dtype):
    path = tmp_path / "a.npy"
    for version, ends, order, shape in [
        (1, "<", "C", (3, 5, 2)),
        (2, ">", "C", (3, 5, 2)),
        (3, "<", "F", (3, 5, 2)),
        (1, ">", "F", (7, 4)),
        (2, ">", "C", ()),
        (3, "<", "F", (2, 0)),
        (1, "<", "C", (5,)),
    ]:
        values = noise(shape, dtype)
        with path.open("wb") as file:
            np.lib.format.write_array(file, values.astype(values.dtype.newbyteorder(ends), order), (version, 0))
        tensor = th.load(path, memory, direct=version == 2)
        assert tensor.memory == memory
        assert_same(tensor.to("cpu"), values)
    for shape in [(3, 5), (5,), (), (2, 0)]:
        assert_same(np.load(th.save(filled(noise(shape, dtype), memory), path)), noise(shape, dtype))


@both_reads
def test_a_large_swapped_fortran_array_can_be_sliced_and_converted(tmp_path, memory, direct):
    values, key = noise((1100, 1001)), np.s_[3:900, 1:]
    np.save(tmp_path / "a.npy", values.astype(">f4", "F"))
    tensor = th.load(tmp_path / "a.npy", memory, slices={"array": key}, dtype="float64", direct=direct)
    assert_same(tensor.to("cpu"), values[key].astype("float64"))


def test_an_npy_header_needs_no_padding_or_order(tmp_path):
    text = b"""{"shape":(2,3),'fortran_order':False,'descr':'<f8'}\n"""
    values = noise((2, 3), "float64")
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text + values.tobytes())
    assert_same(th.load(tmp_path / "a.npy"), values)


def test_bfloat16_is_widened_for_numpy(tmp_path, memory):
    assert_same(np.load(th.save(filled(sample(), memory).to(dtype="bfloat16"), tmp_path / "a.npy")), sample())


@both_reads
def test_random_slices_equal_numpys(path, memory, direct):
    values, random = noise((4, 6, 5, 300)), np.random.default_rng(2)
    checkpoint = checkpoint_of(path, a=values)
    keys = [tuple(slice(*sorted(random.integers(0, n + 1, 2))) for n in values.shape) for _ in range(20)]
    for key in [*keys, (), ..., np.s_[-3:-1], np.s_[3:1], np.s_[1:2, ..., -7:]]:
        assert_holds(checkpoint.load(memory=memory, slices={"a": key}, direct=direct), {"a": values[key]})


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_shards_divide_any_axis(path, memory, axis):
    values = noise((4, 8, 12))
    checkpoint = checkpoint_of(path, a=values)
    for index, part in enumerate(np.split(values, 4, axis)):
        tensors = checkpoint.load(memory=memory, slices={"a": checkpoint.shard("a", axis, index, 4)}, dtype="float16")
        assert_holds(tensors, {"a": part.astype("float16")})


def test_packed_types_are_sliced_at_whole_bytes(path, memory):
    packed, header = noise((4, 6), "uint8"), b'{"a":{"dtype":"F4","shape":[4,12],"data_offsets":[0,24]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + packed.tobytes())
    tensors = th.load(path, memory, slices={"a": np.s_[1:, 4:10]})
    assert ours(tensors) == {"a": ("float4_e2m1fn", (3, 6), packed[1:, 2:5].tobytes())}
    with pytest.raises(th.Error, match='"a"'):
        th.load(path, memory, slices={"a": np.s_[:, 1:3]})


def test_one_type_converts_only_floats_and_a_mapping_converts_what_it_names(path, memory):
    arrays = {"wide": noise((3, 5), "float64"), "scalar": noise((), "float16"), "ids": noise(7, "int32")}
    checkpoint = checkpoint_of(path, **arrays)
    floats = {name: arrays[name].astype("float32") for name in ("wide", "scalar")}
    assert_holds(checkpoint.load(memory=memory, dtype=np.float32), arrays | floats)
    assert_holds(checkpoint.load(memory=memory, dtype={"ids": "int64"}), arrays | {"ids": noise(7, "int64")})
    assert list(checkpoint.load(iter(["ids", "wide"]), memory)) == ["ids", "wide"]


@both_reads
def test_load_into_fills_views_and_nothing_around_them(path, memory, direct):
    arrays = weights()
    fused, host = th.zeros((4, 16), "float64", memory), np.zeros((8, 4), "float32")
    destinations = {"w0": fused[:, 1:9], "w1": Foreign(fused[:2, 12:15]), "w2": host.T[::-1]}
    checkpoint_of(path, **arrays).load_into(destinations, slices={"w1": np.s_[2:, :3]}, direct=direct)
    expected = np.zeros((4, 16))
    expected[:, 1:9], expected[:2, 12:15] = arrays["w0"], arrays["w1"][2:, :3]
    assert_same(fused.to("cpu"), expected)
    assert_same(host.T[::-1], arrays["w2"])


def test_a_sharded_save_is_one_that_others_read(path, memory):
    expected = theirs(write_random(path, 3))
    assert th.save(th.load(path, memory), path, shard_bytes=4096, metadata={"k": "v"}) == str(path.with_name(INDEX))
    index = json.loads(path.with_name(INDEX).read_text())
    names = sorted(set(index["weight_map"].values()))
    assert names == [f"model-{place + 1:05}-of-{len(names):05}.safetensors" for place in range(len(names))]
    assert index["metadata"]["total_size"] == sum(len(data) for _, _, data in expected.values())
    assert index["weight_map"] == {tensor: name for name in names for tensor in theirs(path.with_name(name))}
    assert theirs(*map(path.with_name, names)) == expected
    for name in names:
        assert sum(len(data) for _, _, data in theirs(path.with_name(name)).values()) <= 4096
    for place in (path, path.parent, path.with_name(INDEX)):
        assert ours(th.load(place, memory)) == expected
        assert th.Checkpoint(place).metadata == {"k": "v"}


@pytest.mark.parametrize("earlier", [None, 1, 256])
@pytest.mark.parametrize("later", [None, 1, 256])
def test_a_save_replaces_the_earlier_one_and_nothing_else(path, earlier, later):
    other = th.save(weights(), path.with_name("model-other.safetensors"))
    th.save(weights(), path, shard_bytes=earlier)
    opened = th.Checkpoint(path)
    saved = th.save(weights(10), path, shard_bytes=later)
    files = th.Checkpoint(saved).files
    assert len(files) == {None: 1, 1: 4, 256: 2}[later]
    assert set(map(str, path.parent.iterdir())) == {other, saved, *files}
    assert_holds(th.load(path.parent), weights(10))
    assert_holds(opened.load(), weights())


@pytest.mark.parametrize("earlier", [None, 1])
@pytest.mark.parametrize("later", [None, 256])
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_save_keeps_the_earlier_ones_permissions(path, earlier, later, mode):
    th.save(weights(), path, shard_bytes=earlier)
    for file in path.parent.iterdir():
        file.chmod(mode)
    th.save(weights(), path, shard_bytes=later)
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {mode}


def test_a_save_leaves_shards_of_another_name_and_a_file_that_is_no_index(path):
    other, index = path.with_name("model-0.5B.safetensors"), path.with_name(f"{path.name}.index.json")
    shutil.copy(th.save(weights(), other, shard_bytes=1), index)
    th.save(weights(10), path)
    assert_holds(th.load(other), weights())
    index.write_text('{"my": "labels"}')
    th.save(weights(10), path)
    assert index.read_text() == '{"my": "labels"}'


@pytest.mark.parametrize("later", [None, 256])
def test_the_index_that_a_save_returns_can_be_saved_to(path, later):
    th.save(weights(10), th.save(weights(), path, shard_bytes=1), shard_bytes=later)
    assert_holds(th.load(path), weights(10))


@pytest.mark.parametrize("shard_bytes", [None, 256])
def test_a_folder_with_one_checkpoint_of_any_name_opens(tmp_path, shard_bytes):
    th.save(weights(), tmp_path / "adapter.safetensors", shard_bytes=shard_bytes)
    for name in ("config.json", "pytorch_model.bin", "._adapter.safetensors"):
        (tmp_path / name).write_text("{}")
    assert_holds(th.load(f"{tmp_path}/"), weights())


def test_a_folder_with_a_variants_index_opens(path):
    os.rename(th.save(weights(), path, shard_bytes=1), f"{path}.index.fp16.json")
    assert_holds(th.load(path.parent), weights())


def write_layout(folder, layout, arrays):
    """One file, or an index and the pattern of its two shards' names."""
    if isinstance(layout, str):
        safetensors.numpy.save_file(arrays, folder / layout)
        return
    index, pattern = layout
    file_of = {name: pattern.format(f"-{place % 2 + 1:05}-of-00002") for place, name in enumerate(arrays)}
    for file in set(file_of.values()):
        safetensors.numpy.save_file({name: arrays[name] for name in arrays if file_of[name] == file}, folder / file)
    (folder / index).write_text(json.dumps({"weight_map": file_of}))


@pytest.mark.parametrize("plain", ["unet.safetensors", ("unet.safetensors.index.json", "unet{}.safetensors")])
@pytest.mark.parametrize(
    "variant",
    [
        "unet.fp16.safetensors",
        "unet.non_ema.safetensors",
        "unet.8bit.safetensors",
        "unet.fp16_ema.safetensors",
        "unet.FP8_e4m3fn.safetensors",
        ("unet.safetensors.index.fp16.json", "unet.fp16{}.safetensors"),
        ("unet.safetensors.fp16.index.json", "unet{}.fp16.safetensors"),
        ("unet.fp16.safetensors.index.json", "unet.fp16{}.5f3a9c1e.safetensors"),
    ],
)
def test_a_plain_checkpoint_wins_over_its_variant_which_opens_when_alone(tmp_path, plain, variant):
    write_layout(tmp_path, variant, weights(10))
    assert_holds(th.load(tmp_path), weights(10))
    write_layout(tmp_path, plain, weights())
    assert_holds(th.load(tmp_path), weights())


def test_an_index_opens_the_single_file_that_has_replaced_it(path):
    index = th.save(weights(), path, shard_bytes=1)
    th.save(weights(10), path)
    assert_holds(th.load(index), weights(10))


@pytest.mark.parametrize("shard_bytes", [None, 1])
@pytest.mark.parametrize("narrow", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
def test_one_type_leaves_the_float32_scales_of_narrow_weights(path, narrow, shard_bytes):
    arrays = {"scale": np.float32([1.2345678e-4]), "norm": noise(4, "float16")}
    th.save({"w": th.empty(4, narrow), **arrays}, path, shard_bytes=shard_bytes)
    kinds = {name: tensor.dtype for name, tensor in th.load(path, dtype="bfloat16").items()}
    assert kinds == {"w": narrow, "scale": "float32", "norm": "bfloat16"}
    assert_same(th.load(path, names=["scale"], dtype="bfloat16")["scale"], arrays["scale"])
    assert th.load(path, dtype={"scale": "bfloat16"})["scale"].dtype == "bfloat16"


@pytest.mark.parametrize(
    ("stored", "scales"),
    [
        ({"a.weight": "uint8"}, {"a.weight.absmax": "float32", "a.weight.nested_quant_map": "float32"}),
        ({"a.weight": "int8"}, {"a.SCB": "float32", "a.weight_scale": "float16", "attention.k_scale": "float32"}),
        ({"a.qweight": "int32"}, {"a.scales": "float16"}),
        ({"a.up_proj": "int8"}, {"a.up_proj_scale": "float32"}),
        ({"a.weight": "float8_e4m3fn"}, {"a.weight_scale_inv": "float16", "a.s": "float16"}),
        ({"a.mask": "uint8", "mask": "uint8", "a.position_ids": "int64"}, {}),
    ],
)
def test_one_type_leaves_only_the_scales_of_quantised_weights(path, stored, scales):
    others = ["a.bias", "a.layer_scale", "logit_scale", "norm.scale", *([] if scales else ["a.scale", "input_scale"])]
    kinds = {**stored, **scales, **dict.fromkeys(others, "float16")}
    th.save({name: th.empty(1, kind) for name, kind in kinds.items()}, path)
    loaded = {name: tensor.dtype for name, tensor in th.load(path, dtype="bfloat16").items()}
    assert loaded == kinds | dict.fromkeys(others, "bfloat16")


def test_a_pipelines_folder_opens_the_single_file_checkpoint_at_its_root(tmp_path):
    (tmp_path / "model_index.json").write_text("{}")
    (tmp_path / "unet").mkdir()
    th.save(weights(10), tmp_path / "unet/diffusion_pytorch_model.safetensors")
    th.save(weights(), tmp_path / "v1-5-pruned.safetensors")
    assert_holds(th.load(tmp_path), weights())


@pytest.mark.parametrize("shard_bytes", [None, 1])
def test_a_save_stays_in_its_folder_when_that_is_renamed_and_left(tmp_path, monkeypatch, shard_bytes):
    before, after = tmp_path / "before", tmp_path / "after"
    before.mkdir()
    monkeypatch.chdir(before)
    th.save(weights(10), "a.safetensors", shard_bytes=1)

    def move(_done, _total):
        if before.exists():
            before.rename(after)
            os.chdir(tmp_path)

    th.save(weights(), "a.safetensors", shard_bytes=shard_bytes, progress=move)
    assert_holds(th.load(after), weights())
    assert os.listdir(tmp_path) == ["after"]
    assert len(os.listdir(after)) == len(th.Checkpoint(after).files) + bool(shard_bytes)


def test_a_relative_save_needs_no_right_to_the_folders_above(tmp_path):
    (inner := tmp_path / "closed/inner").mkdir(parents=True)
    inner.chmod(0o777)
    run_python(f"""
        import os, numpy as np, tensorhold as th
        os.chdir({str(inner)!r})
        os.chmod("..", 0)
        user = os.geteuid()
        os.seteuid(user or 65534)  # No folder is closed to root.
        try:
            th.save(np.ones(4), "a.npy")
        finally:
            os.seteuid(user)
            os.chmod({str(inner.parent)!r}, 0o700)
    """)
    assert os.listdir(inner) == ["a.npy"]


def test_the_first_shard_of_one_needs_no_index(tmp_path):
    th.save(weights(), tmp_path / "model-00001-of-00001.safetensors")
    assert_holds(th.load(tmp_path), weights())


@pytest.mark.parametrize("shard_bytes", [None, 256])
def test_a_hugging_face_cache_opens_through_its_links(tmp_path, shard_bytes):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/5ca1ab1e"
    for folder in (blobs, snapshot, tmp_path / "snapshots/01d", tmp_path / "refs"):
        folder.mkdir(parents=True)
    (tmp_path / "refs/main").write_text(snapshot.name)
    saved = th.save(weights(), snapshot / "model.safetensors", shard_bytes=shard_bytes)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / f"{number:064x}")
        file.symlink_to(f"../../blobs/{number:064x}")
    for place in (tmp_path, snapshot, saved):
        assert_holds(th.load(place), weights())
    for name in ("refs", "snapshots/01d"):
        shutil.rmtree(tmp_path / name)
    assert_holds(th.load(tmp_path), weights())


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_index_decides_which_file_holds_a_tensor(tmp_path, encoding, newline):
    (tmp_path / "sub").mkdir()
    safetensors.numpy.save_file(weights(), tmp_path / "a.safetensors")
    safetensors.numpy.save_file(weights(10), tmp_path / "sub/b.safetensors")
    index = {"weight_map": {"w0": "sub/b.safetensors", "w1": "a.safetensors"}, "metadata": {"total_size": 1.5e3}}
    (tmp_path / INDEX).write_text(json.dumps(index, indent=2), encoding, newline=newline)
    assert_holds(th.load(tmp_path), {"w0": weights(10)["w0"], "w1": weights()["w1"]})


def test_progress_rises_from_nothing_to_the_total(path, memory):
    saving, loading = [], []
    th.save({"a": filled(noise((8, 8)), memory)}, path, progress=lambda *report: saving.append(report))
    th.load(path, memory, slices={"a": np.s_[:2]}, progress=lambda *report: loading.append(report))
    for reports, total in ((saving, 256), (loading, 64)):
        assert (reports[0], reports[-1]) == ((0, total), (total, total))
        assert reports == sorted(reports)


@pytest.mark.parametrize("at_end", [False, True])
def test_an_interrupt_stops_a_load_and_the_next_one_works(path, memory, at_end):
    def interrupt(done, total):
        if done == total or not at_end:
            raise KeyboardInterrupt

    checkpoint = checkpoint_of(path, **weights())
    with pytest.raises(KeyboardInterrupt):
        checkpoint.load(memory=memory, progress=interrupt)
    assert_holds(checkpoint.load(memory=memory), weights())


@pytest.mark.parametrize(("is_terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_a_bar_is_shown_only_on_a_terminal(path, monkeypatch, is_terminal, progress):
    th.save(weights(), path)
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("tensorhold._progress._BAR_DELAY_SECONDS", 0)
    th.load(path, progress=progress)
    assert ("Loading" in screen.getvalue()) == (is_terminal and progress)


def test_load_file_gives_what_the_safetensors_function_does(path, torch):
    import safetensors.torch

    def describe(tensors):
        return {n: (t.dtype, t.shape, t.device, t.reshape(-1).view(torch.uint8).tolist()) for n, t in tensors.items()}

    stored = theirs(write_random(path, 4, [kind for kind in TYPES if not kind.startswith("F6")]))
    tensors = tensorhold.torch.load_file(path)
    th.save(tensors, path)
    assert theirs(path) == stored
    expected, again = safetensors.torch.load_file(path), tensorhold.torch.load_file(path)
    assert describe(tensors) == describe(again) == describe(expected)
    assert [name for name in again if again[name].numel()] == [name for name in expected if expected[name].numel()]
    assert {tensor.device.type for tensor in tensorhold.torch.load_file(path, "meta").values()} == {"meta"}
    with pytest.raises(th.Error, match="PyTorch has no type for 'F6_E2M3"):
        tensorhold.torch.load_file(write_random(path, 4, ["F6_E2M3"]))


def test_load_file_takes_the_arguments_and_raises_the_error_of_the_safetensors_function(path, torch):
    with pytest.raises(FileNotFoundError, match=path.name):
        tensorhold.torch.load_file(path)
    th.save(weights(), path, shard_bytes=1)
    assert_holds(tensorhold.torch.load_file(filename=path, device=None, backend="pread", direct=1), weights())


@pytest.mark.parametrize("device", ["cuda", "cuda:0", 0])
def test_load_file_loads_to_the_gpu(path, cuda_torch, device):
    th.save(weights(), path)
    tensors = tensorhold.torch.load_file(path, device=device)
    assert {tensor.device for tensor in tensors.values()} == {cuda_torch.device("cuda:0")}
    assert_holds(tensors, weights())


def test_parameters_can_be_loaded_into(path, torch):
    layer = torch.nn.Linear(8, 4, bias=False, dtype=torch.bfloat16)
    checkpoint_of(path, weight=noise((4, 8))).load_into(layer.state_dict())
    assert torch.equal(layer.weight, torch.from_numpy(noise((4, 8))).bfloat16())
