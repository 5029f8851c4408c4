"""Bad files get an error that names the file and the cause, and failed saves leave the earlier files whole."""

import io
import json
import os
import pickle
import re
import zipfile

import numpy as np
import pytest
import safetensors
from support import run_python, sample

import tensorhold as th

INDEX = "model.safetensors.index.json"
WEIGHTS = {name: sample() for name in "abc"}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"7" * 64 + b"\nsize 548105171\n"


def entry(begin=0, end=8, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def stored(header, data_bytes=8, length=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return (length or len(text)).to_bytes(8, "little") + text + bytes(data_bytes)


def npy(descr="'<f4'", shape="(2,)", data_bytes=8, version=2, length=None):
    text = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY" + bytes([version, 0]) + (length or len(text)).to_bytes(4, "little") + text + bytes(data_bytes)


def zipped_pickle():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), pickle.dumps({}))
    return file.getvalue()


def refused(file, cause):
    return pytest.raises(th.Error, match=f'{re.escape(str(file))}".*{cause}')


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


BAD_FILES = {
    "empty": (b"", "empty"),
    "zeros": (bytes(4096), "half-finished download"),
    "lfs": (LFS_POINTER, "Git LFS pointer"),
    "pickle": (pickle.dumps({"a": [1.0] * 30}, 2), "pickle"),
    "pickle5": (pickle.dumps({"a": [1.0] * 30}, 5), "pickle"),
    "zipped_pickle": (zipped_pickle(), "pickle"),
    "web_page": (b"<!DOCTYPE html><html>Not found</html>", "web page"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(32), "GGUF"),
    "short_data": (stored({"a": entry()}, 7), "truncated"),
    "short_header": (stored({"a": entry()}, length=99_999_999), "truncated"),
    "petabyte": (stored({"a": entry(0, 2**50, [2**48])}), "truncated"),
    "long_data": (stored({"a": entry()}, 9), "something follows"),
    "oversized_header": (stored({}, length=100_000_001), "the most is 100000000"),
    "longest_header": (stored({}, length=2**64 - 1), "the most is 100000000"),
    "nested": (stored(b'{"a":{"x":' + b"[" * 100_000), "nested"),
    "overlap": (stored({"a": entry(), "b": entry(4, 12)}, 12), '"b".*overlaps "a"'),
    "gap": (stored({"a": entry(), "b": entry(12, 20)}, 20), '"b".*gap'),
    "backwards": (stored({"a": entry(8, 0)}), '"a".*data_offsets are 8 to 0'),
    "wrapping_range": (stored({"a": entry(2**64 - 4, 4)}), '"a".*data_offsets'),
    "huge_offset": (stored({"a": entry(0, 2**64)}), '"a".*data_offsets'),
    "wrong_size": (stored({"a": entry(shape=[3])}), '"a".*takes 12 bytes'),
    "overflowing_shape": (stored({"a": entry(0, 0, [2**32, 2**32])}, 0), '"a".*overflows'),
    "overflowing_extent": (stored({"a": entry(shape=[2**63])}), '"a".*overflows'),
    "negative_extent": (stored({"a": entry(shape=[-2])}), '"a".*shape'),
    "half_byte": (stored({"a": entry(0, 2, [3], "F4")}, 2), '"a".*whole bytes'),
    "unknown_type": (stored({"a": entry(dtype="F31")}), '"F31" is unknown'),
    "no_shape": (stored({"a": {"dtype": "F32", "data_offsets": [0, 8]}}), '"a".*needs a dtype, a shape'),
    "metadata": (stored({"__metadata__": {"k": 1}}, 0), "strings to strings"),
    "list": (stored([], 0), "not a JSON object"),
    "not_utf8": (stored(b'{"\xff":{}}'), "UTF-8"),
    "text_after_json": (stored(b"{}x", 0), "not valid JSON"),
    "text_after_null": (stored(b"{}\0x", 0), "not valid JSON"),
    "npy_short": (npy(data_bytes=7), "truncated"),
    "npy_petabyte": (npy(shape=f"({2**48},)"), "truncated"),
    "npy_overflow": (npy(shape=f"({2**40}, {2**40})"), "overflows"),
    "npy_oversized_header": (npy(length=2**32 - 1), "the most is"),
    "npy_nested": (npy(shape="(" * 10_000), "extent"),
    "npy_rank": (npy(shape=str((1,) * 9)), "more than 8 axes"),
    "npy_version": (npy(version=4), "version is 4"),
    "npy_objects": (npy("'|O'"), "pickle"),
    "npy_records": (npy("[('x', '<f4')]"), "records"),
    "npy_text": (npy("'<U1'"), "not a numeric"),
}
BAD_INDEXES = {
    "lfs": (LFS_POINTER, "Git LFS pointer"),
    "truncated": (b'{"weight_map": {"a": "mod', "not valid JSON"),
    "nested": (b'{"metadata":' * 100_000, "nested"),
    "no_map": (b'{"model_type": "gpt2"}', "no weight_map"),
    "number": (b'{"weight_map": {"a": 1}}', "must map"),
    "parent": (b'{"weight_map": {"a": "x/../../one.safetensors"}}', "not in its folder"),
    "absolute": (b'{"weight_map": {"a": "/one.safetensors"}}', "not in its folder"),
    "missing_shard": (b'{"weight_map": {"a": "two.safetensors"}}', '"two.safetensors" is missing'),
    "missing_tensor": (b'{"weight_map": {"z": "one.safetensors"}}', '"z" in "one.safetensors"'),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(path, case):
    data, cause = BAD_FILES[case]
    path.write_bytes(data)
    with refused(path, cause):
        th.load(path)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)


@pytest.mark.parametrize("data", [stored({"a": entry()}), npy()], ids=["safetensors", "npy"])
def test_a_file_cut_at_any_byte_is_called_truncated(path, data):
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        with refused(path, "truncated"):
            th.load(path)


def test_a_header_of_blank_lines_is_refused_without_a_large_allocation(path):
    path.write_bytes(stored(b"{" + b"\n" * (16 << 20), 0))
    run_python(f"""
        import re, tensorhold as th
        def peak_kib():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = peak_kib()
        try:
            th.load({str(path)!r})
        except th.Error:
            assert peak_kib() - before < 64 << 10, peak_kib() - before
        else:
            raise SystemExit(1)
    """)


@pytest.mark.parametrize("case", BAD_INDEXES)
def test_a_bad_index_is_named_with_the_cause(tmp_path, case):
    data, cause = BAD_INDEXES[case]
    th.save(WEIGHTS, tmp_path / "one.safetensors")
    (tmp_path / INDEX).write_bytes(data)
    with refused(tmp_path / INDEX, cause):
        th.load(tmp_path)


@pytest.mark.parametrize("blank", [0, 1, 2, 65_520, 65_526, 200_000])
@pytest.mark.parametrize("bad", [b"?", b"\0"])
def test_an_error_in_json_names_its_byte(path, blank, bad):
    start = b'{  "a  \\" "\r\n\t:' + b" " * blank
    path.write_bytes(stored(start + bad + b"   }"))
    with refused(path, rf"at byte {8 + len(start)}\b"):
        th.load(path)


def test_a_bad_shard_is_named(path):
    shard = path.with_name("model-00002-of-00003.safetensors")
    index = th.save(WEIGHTS, path, shard_bytes=1)
    shard.write_bytes(LFS_POINTER)
    with refused(shard, "Git LFS pointer"):
        th.load(index)
    shard.unlink()
    shard.symlink_to("blob")
    with refused(index, f'{shard.name}" is missing'):
        th.load(index)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no safetensors file or index"),
        (["pytorch_model.bin"], 'pytorch_model.bin" is a pickle'),
        (["model.safetensors.incomplete"], "half-finished download"),
        (["model-00001-of-00002.safetensors"], "no index"),
        (["model-1-of-2.safetensors"], "no index"),
        (["model-00001-of-00010.5f3a9c1e.safetensors"], "no index"),
        (["model.gguf"], "GGUF"),
        (["blobs/0a.incomplete", "snapshots/1b/config.json"], "half-finished download"),
        (["blobs/0a", "snapshots/1b/config.json", "snapshots/2c/config.json"], "2 snapshots and no refs/main"),
        (["a.safetensors", "b.safetensors"], "name one"),
        (["llama-3.safetensors", "llama-3.1.safetensors"], "name one"),
        (["ckpt.safetensors", "ckpt.1000.safetensors"], "name one"),
        (["lora.safetensors", "lora.step2000.safetensors"], "name one"),
        (["lora.safetensors", "lora.fp16.step2000.safetensors"], "name one"),
        (["a-1-of-2.safetensors", "a.fp16-1-of-2.safetensors", "a.fp16.safetensors.index.json"], "no index"),
        (["a-1-of-2.safetensors", "a.fp16-1-of-2.safetensors", "a.safetensors.index.fp16.json"], "no index"),
        (["a.fp16.safetensors", "a.bf16.safetensors"], "name one"),
        (["a.fp16.safetensors", "a-1-of-2.safetensors"], "no index"),
        (["unet/a.safetensors", "vae/a.bin", "scheduler/config.json", "model_index.json"], ': "unet", "vae"$'),
        (["a.safetensors", "b.safetensors", "unet/a.safetensors.index.fp16.json"], 'name one.*: "unet"$'),
        (["blobs/0a", "snapshots/1b/unet/a.safetensors"], 'snapshots/1b/unet"$'),
        (["\x9b/a.safetensors"], r': "\\x9b"$'),
    ],
)
def test_a_folder_without_one_checkpoint_says_what_it_has(tmp_path, names, cause):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with refused(tmp_path, cause):
        th.load(tmp_path)


def test_a_path_must_lead_to_a_regular_file(path):
    with refused(path, "No such file"):
        th.load(path)
    os.mkfifo(path)
    for action in (lambda: th.load(path), lambda: th.save(WEIGHTS, path)):
        with refused(path, "regular file"):
            action()


@pytest.mark.parametrize("direct", [False, True], ids=["cached", "direct"])
def test_a_file_that_shrinks_during_a_load_gives_an_error(path, memory, direct):
    th.save({"a": np.ones(9 << 20, "uint8")}, path)
    with refused(path, "now ends before"):
        th.load(path, memory, direct=direct, progress=lambda *_: os.truncate(path, (5 << 20) + 1))


@pytest.mark.parametrize(
    ("request_", "error", "cause"),
    [
        (lambda c: c.load(["z"]), th.Error, "no tensor 'z'"),
        (lambda c: c.load(slices={"z": ...}), th.Error, "no tensor 'z'"),
        (lambda c: c.load(dtype={"z": "int8"}), th.Error, "no tensor 'z'"),
        (lambda c: c.load(slices={"a": np.s_[2:5]}), IndexError, "passes the end of axis 0"),
        (lambda c: c.load(slices={"a": np.s_[::2]}), IndexError, "without a step"),
        (lambda c: c.load(slices={"a": 1}), IndexError, "by slices"),
        (lambda c: c.load(slices={"a": np.s_[:, :, :]}), IndexError, "too many"),
        (lambda c: c.load(slices=np.s_[:1]), TypeError, "maps names to parts, as {'a': slice"),
        (lambda c: c.load_into({"a": [1]}), TypeError, "^'a': "),
        (lambda c: c.shard("a", 1, 0, 4), ValueError, "no part 0 of 4"),
        (lambda c: c.shard("a", 2, 0, 1), ValueError, "along axis 2"),
        (lambda c: c.shard("a", 0, 0, 0), ValueError, "no part 0 of 0"),
        (lambda c: c.load_into({"z": sample()}), th.Error, 'no tensor "z"'),
        (lambda c: c.load_into({"a": sample().T}), th.Error, r'"a".*\(4, 6\).*\(6, 4\)'),
        (lambda c: c.load_into({"a": np.broadcast_to(sample(), (4, 6))}), ValueError, "read-only"),
    ],
)
def test_a_bad_request_is_refused(path, request_, error, cause):
    with pytest.raises(error, match=cause):
        request_(th.Checkpoint(th.save(WEIGHTS, path)))


def interrupt_at_end(done, total):
    if done == total:
        raise KeyboardInterrupt


@pytest.mark.parametrize("earlier", [None, 1])
@pytest.mark.parametrize("later", [None, 1])
def test_a_failed_save_leaves_the_earlier_files_and_no_others(path, earlier, later):
    th.save(WEIGHTS, path, shard_bytes=earlier)
    before = contents(path.parent)
    for extra, options, error, cause in [
        ({}, {"progress": interrupt_at_end}, KeyboardInterrupt, None),
        ({"z": sample("complex128")}, {}, th.Error, 'cannot hold "z"'),
        ({"__metadata__": sample()}, {}, th.Error, "cannot hold"),
        ({"\udc80": sample()}, {}, UnicodeError, "surrogate"),
        ({"z": [1]}, {}, TypeError, "^'z': "),
        ({1: sample()}, {}, TypeError, "strings"),
        ({}, {"metadata": {"step": 1}}, TypeError, "strings"),
    ]:
        with pytest.raises(error, match=cause):
            th.save({name: values + 1 for name, values in WEIGHTS.items()} | extra, path, shard_bytes=later, **options)
        assert contents(path.parent) == before


@pytest.mark.parametrize("shard_bytes", [None, 1])
def test_a_write_error_or_a_crash_leaves_the_earlier_files_whole(path, shard_bytes):
    th.save(WEIGHTS, path, shard_bytes=shard_bytes)
    before = contents(path.parent)
    run_python(f"""
        import os, resource, tensorhold as th
        path, names = {str(path)!r}, set({list(before)})
        tensors = dict(a=th.zeros(8), b=th.zeros(8), c=th.zeros(4096))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        try:
            th.save(tensors, path, shard_bytes={shard_bytes})
        except th.Error as error:
            assert "model" in str(error) and "File too large" in str(error), error
        assert set(os.listdir(os.path.dirname(path))) == names
        tensors["c"] = th.zeros(8)
        th.save(tensors, path, shard_bytes={shard_bytes}, progress=lambda done, total: done == total and os._exit(0))
        raise SystemExit(1)
    """)
    assert {name: data for name, data in contents(path.parent).items() if not name.startswith(".")} == before


def test_a_save_refuses_what_the_format_or_the_place_cannot_take(path):
    npy_path = path.with_suffix(".npy")
    for tensors, file, options, cause in [
        (WEIGHTS, npy_path, {}, "one tensor"),
        (sample(), path, {}, "one tensor"),
        (sample(), npy_path, {"metadata": {}}, "nothing else"),
        (WEIGHTS, path.with_suffix(".json"), {}, "as an index"),
        (WEIGHTS, path.with_name("notes.index.json"), {"shard_bytes": 1}, "as an index"),
        (sample(), f"{npy_path}.index.json", {}, "as an index"),
        (WEIGHTS, path, {"shard_bytes": 0}, "above 0"),
    ]:
        with pytest.raises(ValueError, match=cause):
            th.save(tensors, file, **options)
    with refused(npy_path, "NumPy has no"):
        th.save(th.zeros(4, "float8_e4m3fn"), npy_path)
    with refused(path / "a.safetensors", "No such file"):
        th.save(WEIGHTS, path / "a.safetensors")
    assert contents(path.parent) == {}


@pytest.mark.parametrize("call", ["load(path, progress=%s)", "save(tensors, path, progress=%s)"])
@pytest.mark.parametrize("progress", ["False", "lambda *_: time.sleep(0.001)"], ids=["silent", "sleeping"])
def test_exits_cleanly_while_a_daemon_thread_transfers(path, call, progress):
    run_python(f"""
        import threading, time, tensorhold as th
        path, tensors = {str(path)!r}, dict(a=th.zeros(1 << 22))
        def work():
            while True:
                th.{call % progress}
        th.save(tensors, path)
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
    """)
