"""The LLM judge, against a mock endpoint of the test's own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import rlnlg
from rlnlg.config import Generation
from rlnlg.errors import UserError
from rlnlg.rewards import load_reward, services
from tests.tiny import read_rows, toy_examples

KEY = "sk-made-up-0123456789"


class Endpoint(BaseHTTPRequestHandler):
    """It likes long outputs. `replies` are given first."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], request))
        material = json.loads(request["messages"][-1]["content"])
        if "outputs" in material:
            verdict = {"ranking": sorted(material["outputs"], key=lambda number: -len(material["outputs"][number]))}
        else:
            verdict = {"score": min(1 + len(material["output"].split()), 10)}
        usual = f"Here:\n```json\n{json.dumps({'reason': 'by length', **verdict})}\n```"
        status, reply = self.server.replies.pop() if self.server.replies else (200, usual)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("JUDGE_KEY", KEY)
    monkeypatch.setattr(services, "FIRST_WAIT", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.replies = [], []
        server.options = f"url=http://127.0.0.1:{server.server_port}/v1, model=judge"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_it_rates_each_distinct_output_and_sends_no_key_unless_given_one(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    reward = load_reward(f'llm_judge({server.options}, criteria="Long, above all.")')
    assert reward(["a b c", '"} a', "a b c"], toy_examples(1) * 3).total.tolist() == [3 / 9, 2 / 9, 3 / 9]
    assert [(path, key, request["model"]) for path, key, request in server.requests] == [
        ("/v1/chat/completions", None, "judge")
    ] * 2
    assert "Long, above all." in server.requests[0][2]["messages"][0]["content"]


def test_it_ranks_a_group_in_one_call(server):
    paid = load_reward(f"llm_ranker({server.options})")(["bb", "a", "ccc", "a"], toy_examples(1) * 4).total
    assert (paid.tolist(), len(server.requests)) == ([0.5, 0, 1, 0], 1)


@pytest.mark.parametrize(
    ("reply", "message"),
    [((429, KEY), "answered 429"), ((200, "Fine."), "asked for: Fine"), ((200, '{"mark": 1}'), "asked for")],
)
def test_a_bad_reply_is_asked_for_again_and_then_named(server, reply, message):
    reward = load_reward(f"llm_judge({server.options}, api_key=$JUDGE_KEY)", Generation(reward_retries=1))
    server.replies += [reply]
    assert reward(["a"], toy_examples(1)).total.tolist() == [1 / 9]
    assert [request["temperature"] for _, _, request in server.requests] == [0, reply[0] == 200]
    server.replies += [reply] * 2
    with pytest.raises(UserError, match=message) as error:
        reward(["a"], toy_examples(1))
    assert KEY not in str(error.value)


def test_a_score_out_of_range_is_clipped_and_an_output_left_out_is_last(server):
    server.replies += [(200, '{"ranking": [1]}'), (200, '{"score": 0}')]
    assert load_reward(f"llm_judge({server.options})")(["a"], toy_examples(1)).total.tolist() == [0]
    assert sorted(load_reward(f"llm_ranker({server.options})")(list("abc"), toy_examples(1) * 3).total) == [0, 0, 1]


def test_the_judge_sees_the_system_prompt(server):
    load_reward(f"llm_judge({server.options})", Generation(system_prompt="Be brief."))(["a"], toy_examples(1))
    material = json.loads(server.requests[0][2]["messages"][1]["content"])
    assert [turn["content"] for turn in material["prompt"]] == ["Be brief.", toy_examples(1)[0].source]


def test_a_run_logs_its_reasons_and_never_its_key(server, options):
    rlnlg.train(**options, reward=f"llm_judge({server.options}, api_key=$JUDGE_KEY)", steps=1, samples=2, eval_every=0)
    assert {key for _, key, _ in server.requests} == {f"Bearer {KEY}"}
    assert {note["reason"] for note in read_rows(options["out"] / "reasons.jsonl")} == {"by length"}
    assert not [file for file in options["out"].rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_it_has_no_default_address():
    with pytest.raises(UserError, match="llm_judge needs url"):
        load_reward("llm_judge(model=judge)")
