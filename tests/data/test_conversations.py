"""Rows of messages, however they were saved."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlnlg.config import Columns
from rlnlg.data.conversations import earlier_turns
from rlnlg.data.readers import as_row, read_examples
from rlnlg.data.splits import source_key
from rlnlg.errors import UserError
from tests.tiny import write_rows

SYSTEM, USER, ANSWER = (
    {"role": role, "content": text}
    for role, text in (("system", "Be brief."), ("user", "It's a mill."), ("assistant", "A mill."))
)


def content(example):
    return earlier_turns(example), example.source, example.references


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [SYSTEM, USER, ANSWER]},
        {"prompt": USER["content"], "messages": [SYSTEM, USER, ANSWER]},
        {"prompt": [SYSTEM, USER], "completion": [ANSWER]},
        {"messages": [SYSTEM | {"role": " System"}, USER, ANSWER]},
        {"prompt": [SYSTEM, USER], "reference": "A mill."},
        {"messages": [SYSTEM, {"role": "user", "content": [{"type": "text", "text": "It's a mill."}]}, ANSWER]},
    ],
)
def test_each_form_gives_the_same_example_and_reads_back(row):
    [example] = read_examples([row])
    assert content(example) == ((("system", "Be brief."),), "It's a mill.", ("A mill.",))
    assert read_examples([json.loads(json.dumps(as_row(example)))]) == [example]


def test_each_format_gives_the_same_example(tmp_path):
    messages = [SYSTEM, USER, ANSWER]
    pq.write_table(pa.Table.from_pylist([{"messages": messages}]), tmp_path / "rows.parquet")
    for name, cell in (("json.csv", json.dumps(messages, indent=1)), ("python.csv", repr(messages))):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([["id", "messages"], ["1", cell]])
    [expected] = read_examples(write_rows(tmp_path / "rows.jsonl", [{"messages": messages}]))
    for name in ("rows.parquet", "json.csv", "python.csv"):
        assert read_examples(tmp_path / name) == [expected]


def test_any_column_of_messages_can_be_named():
    [example] = read_examples([{"chat": [USER], "answer": "4"}], columns=Columns(source_column="chat"))
    assert (*content(example), example.columns["answer"]) == ((), "It's a mill.", (), "4")


def test_the_same_last_message_after_another_exchange_is_another_source():
    other = {"role": "user", "content": "It's a hall."}
    rows = read_examples(
        [{"messages": [first, ANSWER, USER]} for first in (USER, other, SYSTEM, SYSTEM | {"content": "a"})]
    )
    assert len(set(map(source_key, rows))) == 4


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [SYSTEM | {"role": "tool"}, USER]}, "role must be one of system, user, assistant, not 'tool'"),
        ({"messages": json.dumps([USER, ANSWER])[:-9]}, "not valid JSON"),
        ({"messages": [SYSTEM]}, "must end with a message from the user"),
        ({"messages": [USER, ANSWER, ANSWER]}, "must end with a message from the user"),
        ({"messages": [USER, {"role": "assistant", "tool_calls": []}]}, "tool calls and images are not read"),
        ({"messages": [USER, ANSWER | {"tool_calls": [{"name": "add"}]}]}, "tool calls and images are not read"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, "tool calls and images are not read"),
    ],
)
def test_a_conversation_that_cannot_be_read_is_refused_with_its_row(row, message):
    with pytest.raises(UserError, match=f"row 1: .*{message}"):
        read_examples([row])
