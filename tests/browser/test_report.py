"""The page of `tensorhold report`, judged by its text and its pixels."""

import pytest

MIB = 2**20
FAILURE, RESERVED = "rgb(209, 18, 27)", "rgb(236, 239, 243)"
PLOT_HEIGHT = 246


def row(seconds, action, pointer, mebibytes, tag="", stream=0, reserved=128):
    time = f"10:00:{seconds:09.6f}"
    return f"1,{time},{action},{pointer:#x},{mebibytes * MIB},{stream:#x},{tag},{reserved * MIB}"


def colour_of(page, tag):
    place = [cells[0] for cells in page.rows("#tags")].index(tag)
    return page.evaluate(f"document.querySelectorAll('#tags .swatch')[{place}].style.backgroundColor")


def height_of(share):
    return pytest.approx(PLOT_HEIGHT * share, abs=2)


SAMPLE = [
    row(0, "allocate", 1, 32, "weights"),
    row(1, "allocate", 2, 8, "kv", 0xA),
    row(2, "allocate", 3, 8, "kv", 0xA),
    row(3, "allocate", 4, 16),
    row(4, "free", 2, 8, stream=0xB),
    row(4, "free", 4, 16),
    row(5, "allocate failure", 0, 4096, "logits"),
    row(8, "allocate", 5, 12, "kv"),
    row(10, "free", 0, 0, reserved=64),
]


def test_opens_on_what_was_live_at_the_peak(report):
    page = report(SAMPLE)
    totals = [page.text(name) for name in ["#peakLive", "#peakReserved", "#calls", "#failed", "#notes"]]
    assert totals == ["64.00 MiB", "128.00 MiB", "9", "1", ""]
    assert page.text("#moment") == "64.00 MiB live at the peak: 3.000000 s, call 4"
    assert page.rows("#tags") == [
        ["weights", "32.00 MiB", "50.0%", "1", "32.00 MiB"],
        ["kv", "16.00 MiB", "25.0%", "2", "20.00 MiB"],
        ["untagged", "16.00 MiB", "25.0%", "1", "16.00 MiB"],
    ]
    assert page.rows("#streams") == [
        ["0x0", "48.00 MiB", "75.0%", "2", "48.00 MiB"],
        ["0xa", "16.00 MiB", "25.0%", "2", "16.00 MiB"],
    ]
    assert page.rows("#blocks")[1] == ["kv", "0xa", "8.00 MiB", "2", "16.00 MiB"]
    assert page.extent("#tagChart", colour_of(page, "weights"))[1] == height_of(32 / 128)


def test_shows_other_moments_and_failures(report):
    page = report(SAMPLE)
    assert page.rows("#failures") == [["5.000000 s, call 7", "8", "logits", "4.00 GiB", "40.00 MiB", "128.00 MiB"]]
    assert page.extent("#tagChart", FAILURE)[1] > 0
    assert page.extent("#streamChart", FAILURE)[1] > 0
    page.click("#failures button")
    assert page.text("#moment") == "40.00 MiB live at 5.000000 s, call 7"
    page.click("#streamChart", 0.9)
    assert page.rows("#tags")[1][:2] == ["kv", "20.00 MiB"]
    page.mouse("Moved", "#tagChart", 0.9)
    assert "52.00 MiB live, 128.00 MiB reserved" in page.text("#tip")
    assert page.evaluate("[tip.hidden, band.hidden]") == [False, True]
    page.click("#toPeak")
    assert "the peak" in page.text("#moment")


def test_zooms_and_draws_one_tag_alone(report):
    page = report(SAMPLE)
    untagged = colour_of(page, "untagged")
    before = page.extent("#tagChart", untagged)
    page.drag("#tagChart", 0.25, 0.48)
    assert page.extent("#tagChart", untagged)[0] > 3 * before[0]
    assert page.extent("#tagChart", FAILURE) == [0, 0]
    page.click("#reset")
    assert page.extent("#tagChart", untagged) == before

    page.click("#tags tr:nth-child(2) button")
    assert page.extent("#tagChart", untagged) == [0, 0]
    assert page.extent("#tagChart", colour_of(page, "kv"))[1] == height_of(1)
    page.click("#toPeak")
    assert page.text("#moment") == "52.00 MiB live at 8.000000 s, call 8"
    page.click("#tags tr:nth-child(2) button")
    assert page.extent("#tagChart", untagged)[1] == before[1]


def test_a_million_calls_hide_no_peak(report):
    rows = [row(call / 1e5, "free" if call % 2 else "allocate", 1, 1, "churn", reserved=2) for call in range(10**6)]
    rows[700_000:700_000] = [row(7, "free", 0, 0, reserved=200)]
    rows[600_000:600_000] = [row(6, "allocate failure", 0, 999, reserved=2)]
    for at, size, tag in [(500_000, 50, "lesser"), (333_334, 100, "spike")]:
        rows[at:at] = [row(at / 1e5, action, 2, size, tag, reserved=2) for action in ["allocate", "free"]]
    page = report(rows)
    assert page.text("#calls") == "1,000,006"
    for width in [1400, 1237, 500]:
        page.resize(width)
        assert page.extent("#tagChart", colour_of(page, "spike")) == [1, height_of(100 / 200)]
        assert page.extent("#tagChart", colour_of(page, "lesser")) == [1, height_of(50 / 200)]
        assert page.extent("#tagChart", FAILURE)[1] > 0
        assert page.extent("#tagChart", colour_of(page, "churn"))[0] < width, "the chart was not drawn again"


@pytest.mark.parametrize("seconds", [0, 1])
def test_draws_a_peak_at_either_end(report, seconds):
    spike = [row(seconds, action, 2, 64, "spike") for action in ["allocate", "free"]]
    page = report(sorted([row(0.5, "allocate", 1, 1), row(0.6, "free", 1, 1), *spike], key=lambda text: text[:18]))
    assert page.extent("#tagChart", colour_of(page, "spike")) == [1, height_of(64 / 128)]


def test_names_stay_text(report):
    names = ["</script><script>window.ran=1</script>", "<!--<script>", "<img src=x onerror=window.ran=1>", "&amp;"]
    names += ['kv, "paged"', " two  spaces ", "__proto__", "{{data}}", "\\u003c", "重み"]
    shown = {name: name for name in names} | {"a\u202eb\x1b": "a\\u{202e}b\\u{1b}", "bad\udcff": "bad\ufffd"}
    quoted = ['"' + name.replace('"', '""') + '"' for name in shown]
    rows = [row(place, "allocate", place + 1, 1, tag) for place, tag in enumerate(quoted)]
    rows += [row(20, "allocate failure", 0, 1, quoted[2]), "1,<img src=y>,free,0x1,0,0x0,,0"]
    page = report(rows, name="<img src=z>&lt;.csv")
    page.click("#tags tr:nth-child(3) button")
    page.mouse("Moved", "#tagChart", 0.9)
    assert [cells[0] for cells in page.rows("#tags")] == list(shown.values())
    for place in ["#tip", ".only", "#failures", "#blocks"]:
        assert names[2] in page.text(place)
    assert page.text("#title") == "<img src=z>&lt;.csv"
    assert "<img src=y>" in page.text("#notes")
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 2]


def test_lists_every_tag_and_draws_the_small_ones_together(report):
    page = report([row(tag / 100, "allocate", tag, tag, f"t{tag}") for tag in range(1, 1024)])
    assert [cells[0] for cells in page.rows("#tags")] == [f"t{tag}" for tag in range(1023, 0, -1)]
    assert colour_of(page, "t1") == colour_of(page, "t1013") != colour_of(page, "t1014")
    assert page.extent("#tagChart", colour_of(page, "t1"))[1] >= PLOT_HEIGHT * 0.97


def test_says_what_it_did_without_reserved_bytes_and_times(report):
    rows = ["1,05:09.1,free,0x9,4,0x0", f"1,05:09.1,allocate,0x1,{MIB},0x0", f"1,05:09.2,free,0x1,{MIB},0x0"]
    page = report(rows, header="Thread,Time,Action,Pointer,Size,Stream")
    for words in ["simulated", "host pages", "The axis is the call number", "line 2", "mid-run"]:
        assert words in page.text("#notes")
    assert page.text("#axis") == "Call number"
    assert page.text("#moment") == "1.00 MiB live at the peak: call 2"
    assert page.extent("#tagChart", RESERVED)[1] >= PLOT_HEIGHT * 0.45
