"""Writes a few good files of each format, for the fuzzer to begin from. Usage: samples.py FOLDER"""

import gzip
import json
import struct
import sys
from pathlib import Path


def safetensors(header, size):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(size)


def npy(version, text, size):
    return (
        b"\x93NUMPY" + bytes([version, 0]) + struct.pack("<H" if version == 1 else "<I", len(text)) + text + bytes(size)
    )


TRACE = b"Thread,Time,Action,Pointer,Size,Stream\n1,0,allocate,0x10,1024,0x0\n1,0,free,0x10,1024,(nil)\n"
SAMPLES = {
    "safetensors": [
        safetensors({}, 0),
        safetensors(
            {
                "__metadata__": {"format": "pt"},
                "a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
                "\u00e9": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [12, 15], "more": [{"x": None}]},
                "scalar": {"dtype": "U8", "shape": [], "data_offsets": [15, 16]},
                "empty": {"dtype": "F4", "shape": [0, 2**40], "data_offsets": [16, 16]},
            },
            16,
        ),
    ],
    "index": [json.dumps({"metadata": {"total_size": 1.5}, "weight_map": {"a": "x/1.st", "b": "2..st"}}).encode()],
    "npy": [
        npy(1, b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n", 24),
        npy(3, b'{"shape":(1L,),u"descr":">c16","fortran_order":True}', 16),
    ],
    "trace": [
        TRACE,
        gzip.compress(TRACE, mtime=0),
        b'1,23:59:59.5,allocate,0x10,8,0x7,"a, ""b""",64\n1,00:00:00.25,allocate failure,0x0,9,0x0,c,64\n'
        b"1,00:00:01,free,0x10,8,0x0,,64\n1,00:00:02,free,0x0,0,0x0,,0\n",
        b'\xef\xbb\xbftitle\r\nAction;Size;Pointer;Stream\r\n"allocate";1.048.576,00;a;0\r\nallocate;1.024E+03;b;7\r\n',
    ],
}

for parser, samples in SAMPLES.items():
    folder = Path(sys.argv[1], parser)
    folder.mkdir()
    for number, sample in enumerate(samples):
        (folder / str(number)).write_bytes(sample)
