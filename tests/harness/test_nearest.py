import json
import runpy

import pytest

from optimizer import UsageError, nearest
from optimizer.core.errors import Notice

POOL = [
    {"input": "please play some jazz", "output": "music"},
    {"input": "please tell me the weather in Oslo", "output": "weather", "id": 7},
    {"input": "please book a table in Oslo", "output": "booking"},
    {"input": {"text": "明天东京的天气怎么样"}, "output": "天气"},
]


def outputs(query, k):
    return [example["output"] for example in nearest(POOL, query, k)]


def test_the_nearest_comes_last_whatever_the_case_a_typo_or_the_script():
    assert outputs("WETHER in Oslo", 2) == ["booking", "weather"]
    assert outputs({"text": "东京的天气"}, 1) == ["天气"]
    assert nearest(POOL, "weather", 1) == [POOL[1]]


def test_a_rare_word_counts_for_more_than_one_that_all_have():
    pool = [{"input": f"would you kindly {word}", "output": word} for word in ("go", "run", "sit", "eat")]
    pool.append({"input": "jazz now", "output": "jazz"})
    assert nearest(pool + pool[:4] * 9, "would you kindly jazz now", 1)[0]["output"] == "jazz"


def test_it_gives_as_many_as_there_are():
    assert (len(outputs("", 9)), outputs("jazz", 0), nearest([], "jazz", 3)) == (4, [], [])


def test_a_file_leads_from_the_module_that_names_it_and_may_not_exist_yet(tmp_path):
    (tmp_path / "names.py").write_text("from optimizer import File\npool = File('pool.jsonl')")
    pool = runpy.run_path(str(tmp_path / "names.py"))["pool"]
    with pytest.warns(Notice, match="the pool is empty"):
        assert nearest(pool, "jazz", 1) == []
    (tmp_path / "pool.jsonl").write_text("\ufeff" + "\r\n\n".join(map(json.dumps, POOL)), "utf-8")
    assert nearest(pool, "jazz", 1) == nearest(tmp_path / "pool.jsonl", "jazz", 1) == POOL[:1]


def test_a_bad_pool_or_count_is_named(tmp_path):
    (tmp_path / "pool.jsonl").write_text('{"input": "a", "output": "b"}\n{"input": "a", "expected": "b"}')
    with pytest.raises(UsageError, match=r"pool\.jsonl, line 2"):
        nearest(tmp_path / "pool.jsonl", "a", 1)
    with pytest.raises(UsageError, match="must look like"):
        nearest(["a"], "a", 1)
    with pytest.raises(UsageError, match="whole number"):
        nearest(POOL, "a", -1)
