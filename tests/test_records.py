"""What a tuning record may hold, and what is said when it holds something else."""

import json
from dataclasses import replace

import pytest

from codegen import driver
from codegen.diagnostics import SpecError
from codegen.frontend import read_op
from codegen.planner import make_plan
from codegen.records import format as records
from codegen.records.fingerprint import fingerprint
from codegen.records.usable import usable

SPEC = """op product {
  type X = f32 | f16
  dynamic M
  in a: X[M, K]
  in b: X[K, N]
  out c: X[M, N]
  kernel multiply {
    parallel m in M by auto, n in N by auto {
      axis k in K by auto
      c[m, n] = sum(k: a[m, k] * b[k, n])
    }
  }
  precision dot = bf16x3 | tf32
}
"""
OP = read_op(SPEC)[0]
PLAN = make_plan(OP)
CONFIG = {"warps": 4, "tile m": 64, "stages": 3, "precision dot": "tf32"}
GOOD = records.Entry(
    gpu="H100",
    arch="sm90",
    backend="triton",
    sizes={"M": 64, "N": 32, "K": 32},
    types={"X": "f32"},
    maths=fingerprint(OP),
    configs={"multiply": CONFIG},
    microseconds=1.5,
)
OTHER = replace(GOOD, gpu="A100", arch="sm80")


def dump(*entries):
    return records.Record.empty().dump(entries)


def sift(text):
    return usable(OP, PLAN, records.parse(text, OP))


def config(changes):
    return {"configs": {"multiply": CONFIG | changes}}


SENSELESS = [
    ({"gpu": ""}, '"gpus" has ""'),
    ({"gpu": "H\n100\x1b"}, r'"gpus" has "H\n100\u001b"'),
    *(({"arch": x}, f'"arch" is "{x}"') for x in ("sm_90", "SM90", "sm09", "sm900", "gfx924", "")),
    *(({"backend": x}, f'"backend" is "{x}"') for x in ("tritn", "Triton", "aiter")),
    ({"maths": "0" * 16}, '"maths" is not'),
    ({"sizes": {"M": 1, "N": 1}}, '"sizes" lacks "K"'),
    ({"sizes": {"M": 1, "N": 1, "k": 1}}, '"sizes" has "k"'),
    ({"sizes": {"M": -1, "N": 1, "K": 1}}, '"M" in "sizes" is -1'),
    ({"sizes": {"M": 2**70, "N": 1, "K": 1}}, '"M" in "sizes" is'),
    ({"types": {}}, '"types" lacks "X"'),
    ({"types": {"X": "fp16"}}, '"X" in "types" is "fp16", and must be "f32" or "f16"'),
    ({"types": {"X": "bf16"}}, '"X" in "types" is "bf16"'),
    ({"configs": {"multiple": {}}}, '"configs" has "multiple"'),
    *((config({x: 2}), f'has "{x}"') for x in ("wraps", "tile q", "split k", "programs")),
    *(
        (config({choice: value}), f'"{choice}" in the config of "multiply" is {json.dumps(value)}')
        for choice, values in {
            "warps": (1024, 64, 3, 0),
            "stages": (0, 1000),
            "tile m": (48, 8, 2**20),
            "group": (0, 2**40),
            "tma": (2, -1),
            "persistent": (3, 4096),
            "precision dot": ("bf16", "tf23"),
        }.items()
        for value in values
    ),
    (config({"warps": 32}) | {"arch": "gfx942"}, "is 32, and must be a power of two from 1 to 16"),
]


@pytest.mark.parametrize("changes, words", SENSELESS, ids=[words for _, words in SENSELESS])
def test_a_senseless_field_is_named_and_only_its_entry_is_skipped(changes, words):
    bad = replace(GOOD, **changes)
    kept, (warning,) = sift(dump(bad, OTHER))
    assert kept == [OTHER] and warning.code == "W902" and words in warning.message
    assert "maths" in changes or f"entry 1 of {json.dumps(bad.gpu)}" in warning.remedy


@pytest.mark.parametrize("arch", ["sm75", "sm87", "sm103", "sm121", "gfx908", "gfx1201"])
def test_a_gpu_that_no_schedule_can_name_may_still_be_tuned(arch):
    entry = replace(GOOD, arch=arch)
    assert sift(dump(entry)) == ([entry], [])


def test_of_two_entries_for_one_case_the_first_is_used():
    document = json.loads(dump(GOOD))
    entries = document["gpus"]["H100"]["entries"]
    entries.append(entries[0] | {"microseconds": 9})
    kept, (warning,) = sift(json.dumps(document))
    assert kept == [GOOD] and warning.remedy == 'correct or delete entry 2 of "H100"'


def test_very_many_faults_get_few_warnings():
    _, warnings = sift(dump(*(replace(GOOD, backend=f"b{n}") for n in range(500))))
    assert len(warnings) == 11 and "490 more faults" in warnings[-1].message


def edited(old, new):
    assert old in dump(GOOD)
    return dump(GOOD).replace(old, new)


@pytest.mark.parametrize("time", ["null", "NaN", "Infinity", '"fast"'])
def test_an_entry_needs_no_time(time):
    got = driver.build(SPEC, tuning=edited("1.5", time))
    assert (got.files, got.warnings) == (driver.build(SPEC, tuning=dump(GOOD)).files, ())


def test_of_a_repeated_key_the_last_value_is_used():
    kept, (warning,) = sift(edited('"warps": 4', '"warps": "x", "warps": 8, "warps": 4'))
    assert kept == [GOOD] and warning.code == "W902" and '"warps" in product' in warning.message


BROKEN = {
    "it is empty": " \n",
    "it is not JSON at line 1, column 1": "<<<<<<< HEAD\n" + dump(GOOD),
    "line 3 is not UTF-8": edited("H100", "H100 é").encode("latin-1"),
    "the record must be an object, and is null": "null",
    "the record must be an object, and is []": "[]",
    "it has version 2, and this gencode reads 1": '{"version": 2}',
    'the record lacks the key "version"': '{"gpus": {}}',
    '"gpus" in the record must be an object, and is null': '{"version": 1, "gpus": null}',
    'the GPU "a" must be an object, and is 1': '{"version": 1, "gpus": {"a": 1}}',
    'the GPU "H100" lacks the key "arch"': edited('"arch"', '"arc"'),
    'entry 1 of "H100" must be an object, and is 7': edited('"entries": [', '"entries": [7,'),
    'entry 1 of "H100" has the key "note"': edited('"backend"', '"note": 1, "backend"'),
    'entry 1 of "H100" has the key "gpu"': edited('"backend"', '"gpu": "a", "backend"'),
    'entry 1 of "H100" lacks the key "backend"': edited('"backend": "triton",', ""),
    '"M" in the "sizes" of entry 1 of "H100" must be a whole': edited('"M": 64', '"M": 64.5'),
    '"X" in the "types" of entry 1 of "H100" must be a string': edited('"f32"', "32"),
    'must be a whole number, and is "x"': edited('"warps": 4', '"warps": "x"'),
    "must be a whole number, and is true": edited('"warps": 4', '"warps": true'),
    "must be a string, and is 32": edited('"tf32"', "32"),
    "more than 100 digits": edited('"M": 64', '"M": ' + "9" * 5000),
    "its brackets nest more than 32 deep": "[" * 100_000 + "]" * 100_000,
    "nest more than 32 deep": edited("1.5", '{"a":' * 500 + "1" + "}" * 500),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_record_is_an_error_in_its_own_terms(words):
    with pytest.raises(SpecError) as refusal:
        records.parse(BROKEN[words], OP)
    (error,) = refusal.value.diagnostics
    assert error.code == "E902" and words in error.message


def backwards(value):
    if isinstance(value, dict):
        return {key: backwards(value[key]) for key in reversed(value)}
    return [backwards(x) for x in reversed(value)] if isinstance(value, list) else value


def test_order_and_the_way_a_record_was_saved_make_no_difference(tmp_path):
    text = dump(GOOD, OTHER, replace(GOOD, types={"X": "f16"}))
    want = driver.build(SPEC, tuning=text)
    assert "A100" in want.files["triton_kernel.py"]
    text = json.dumps(backwards(json.loads(text)), indent="\t").replace("\n", "\r\n")
    (tmp_path / "a.kdsl").write_text(SPEC)
    (tmp_path / "product.tune.json").write_bytes(text.encode("utf-8-sig"))
    got = driver.build_file(tmp_path / "a.kdsl")
    assert (got.files, got.warnings) == (want.files, ())
    assert sift(f"\ufeff{text}") == sift(text.encode("utf-16")) == sift(text)


def test_tuning_rewrites_a_record_without_losing_what_is_ignored():
    skipped = [replace(GOOD, gpu="L4", **changes) for changes, _ in SENSELESS[8:16]]
    document = json.loads(dump(replace(GOOD, arch="sm_90"))) | {"note": "mine"}
    rows = [json.loads(dump(entry))["gpus"]["L4"]["entries"][0] for entry in skipped]
    document["gpus"] |= {"L4": {"arch": "sm_89", "entries": rows, "driver": 550}}
    document["gpus"] |= {"T4": {"arch": "sm75", "entries": []}}
    record = records.parse(json.dumps(document), OP)
    assert [w.message for w in usable(OP, PLAN, record)[1][-2:]] == [
        f'the key "{key}" in product.tune.json is ignored' for key in ("note", "driver")
    ]

    faster = replace(GOOD, microseconds=1.0)
    text = record.dump([faster])
    after = json.loads(text)
    assert sift(text)[0] == [faster] and after["note"] == "mine"
    assert after["gpus"]["T4"] == document["gpus"]["T4"]
    assert after["gpus"]["L4"] | {"entries": rows} == document["gpus"]["L4"]
    assert sorted(map(repr, after["gpus"]["L4"]["entries"])) == sorted(map(repr, rows))
