"""How a decoder-only model is prompted: chat templates, system prompts, long conversations and end tokens."""

import pytest
from tokenizers import processors

import rlnlg
from rlnlg.cluster.bundle import Bundle
from rlnlg.config import TASKS, Columns, Generation
from rlnlg.data.readers import read_examples
from rlnlg.envs.tokens import TokenGenerationEnv
from rlnlg.errors import UserError
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.runtime.chat import CausalPrompter
from rlnlg.runtime.loading import load_tokenizer
from tests.tiny import CHAT_TEMPLATE, causal_tokenizer, read_rows, saved, tiny_model, tiny_policy, toy_rows


def said(*turns):
    return {"messages": [{"role": turn.split()[0], "content": turn.partition(" ")[2]} for turn in turns]}


def prompt_of(row, family="llama", **settings):
    policy = tiny_policy(family, **settings)
    return " ".join(policy.tokens.tokenizer.convert_ids_to_tokens(policy._prompt(*read_examples([row]))))


CHAT = said("system old", "user cat sat", "assistant dog", "user bird flew", "assistant fish", "user big red mat")


@pytest.mark.parametrize(
    ("row", "settings", "expected"),
    [
        ("cat", {}, "<user> cat <end> <assistant>"),
        (
            "cat",
            {"system_prompt": "new", "prompt": "a {source} sat"},
            "<system> new <end> <user> a cat sat <end> <assistant>",
        ),
        (said("system old", "user cat"), {"system_prompt": "new"}, "<system> old <end> <user> cat <end> <assistant>"),
        ("cat", {"chat_template": False, "system_prompt": "new"}, "<s> new cat"),
        ("cat sat on the mat", {"max_source_tokens": 6, "prompt": "{source} a"}, "<user> cat sat a <end> <assistant>"),
        (
            CHAT,
            {"max_source_tokens": 16},
            "<system> old <end> <user> bird flew <end> <assistant> fish <end> <user> big red mat <end> <assistant>",
        ),
        (CHAT, {"max_source_tokens": 8}, "<system> old <end> <user> big red <end> <assistant>"),
        (
            said("system a big red old new cat", "user dog ran"),
            {"max_source_tokens": 10},
            "<system> a big red <end> <user> dog ran <end> <assistant>",
        ),
        (CHAT, {"family": "t5"}, "old cat sat dog bird flew fish big red mat </s>"),
        (CHAT, {"family": "gpt2", "max_source_tokens": 7}, "old bird flew fish big red mat"),
    ],
)
def test_the_prompt_that_a_model_reads(row, settings, expected):
    assert prompt_of(row, **settings) == expected


def test_a_reference_ends_as_the_template_ends_an_answer_and_either_end_token_stops_an_output():
    tokens = tiny_policy("llama").tokens
    [ids] = tokens.output_format.bodies(tokens.targets(["cat sat"]))
    assert tokens.tokenizer.convert_ids_to_tokens(ids) == ["cat", "sat", "<end>"]
    assert tokens.tokenizer.convert_ids_to_tokens(list(tokens.output_format.eos_ids)) == ["<end>", "</s>"]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_a_released_tokeniser_gives_a_prompt_and_its_reference_the_ids_of_the_whole_text(name):
    tokenizer, settings = load_tokenizer(name), Generation(prompt=TASKS["simplify"].instruction)
    prompter, prompt, answer = (
        CausalPrompter(tokenizer, settings),
        "Felines recline.".join(settings.prompt_around()),
        "Cats lie.",
    )
    ids = prompter.source("Felines recline.") + prompter.encode_outputs([answer])[0]
    if tokenizer.chat_template:
        whole = tokenizer.apply_chat_template(said(f"user {prompt}", f"assistant {answer}")["messages"])["input_ids"]
        assert [*ids, prompter.end_of_turn] == whole[:-1]  # a line break follows the turn
    else:
        assert ids == tokenizer.encode(f"{prompt} {answer}")


def test_a_template_neither_thinks_nor_reads_the_clock_and_is_saved_so(tmp_path):
    model, tokenizer = tiny_model("qwen3")
    thinking = "{% if enable_thinking is not defined or enable_thinking %}bird{% endif %}"
    tokenizer.chat_template = "{{ strftime_now('%s') }} " + CHAT_TEMPLATE + thinking
    PretrainedPolicy(model, tokenizer, Generation()).save(tmp_path)
    text = load_tokenizer(str(tmp_path)).apply_chat_template(said("user cat")["messages"], tokenize=False)
    assert text == "26 Jul 2024 <user> cat <end> "


def test_a_template_that_refuses_a_system_message_says_so():
    tokenizer = causal_tokenizer()
    tokenizer.chat_template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + CHAT_TEMPLATE
    )
    with pytest.raises(UserError, match="its chat template refuses messages from system, user: no"):
        CausalPrompter(tokenizer, Generation(system_prompt="old"))


def test_the_token_environment_reads_the_template_and_ends_with_the_turn():
    tokenizer = causal_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("$A")
    env = TokenGenerationEnv([{"source": "cat"}], lambda output: 1, tokenizer, max_source_tokens=4)
    assert tokenizer.decode(env.reset()[0]["source"]) == "<user> cat <end> <assistant>"
    assert env.step(tokenizer.convert_tokens_to_ids("<end>"))[2]


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [("mamba", {"lora": 2}, "lora: peft cannot adapt"), ("llama", {"agent": "rloo", "compile": True}, "compile: ")],
)
def test_what_a_model_cannot_do_is_refused(family, settings, message, options, tmp_path):
    with pytest.raises(UserError, match=message):
        rlnlg.train(**options | {"model": saved(tmp_path / "model", *tiny_model(family))}, **settings)


def test_a_job_takes_the_chat_template_along(tmp_path):
    model = saved(tmp_path / "model", *tiny_model("llama"))
    (tmp_path / "job").mkdir()
    Bundle(tmp_path / "job", Columns()).setting("model", str(model))
    [shipped] = (tmp_path / "job").rglob("tokenizer.json")
    assert load_tokenizer(str(shipped.parent)).chat_template == CHAT_TEMPLATE


def test_each_kind_of_model_gets_its_own_default_prompt_in_one_comparison(options, causal_folder, monkeypatch):
    prompts, generate = [], PretrainedPolicy.generate
    monkeypatch.setattr(
        PretrainedPolicy, "generate", lambda self, rows: prompts.append(self.settings.prompt) or generate(self, rows)
    )
    rlnlg.train(**options | {"model": causal_folder}, task="simplify", steps=1, eval_every=0)
    systems, rows = [options["out"] / "last", options["model"], causal_folder], toy_rows(3, seed=77)
    rlnlg.compare(systems, rows, metrics="sari")
    rlnlg.load(causal_folder, task="simplify")("cat")
    rlnlg.generate(causal_folder, rows, task="simplify", prompt="Simplify: ")
    instruction = TASKS["simplify"].instruction
    assert prompts == [instruction, "Simplify: ", instruction, instruction, "Simplify: "]


def test_mle_on_messages_learns_the_answers_alone_and_rl_goes_on_from_it(options, tmp_path):
    rows = [said(f"system {rule}", "user cat sat", f"assistant {rule} dog") for rule in ("old", "new", "big")]
    options |= {"model": saved(tmp_path / "random", *tiny_model("gpt_neox")), "batch_size": 3}
    data = dict.fromkeys(("data", "validation", "test"), rows)
    rlnlg.run(**options | data, mle_steps=30, mle_lr=0.02, rl_steps=1, rl_lora=2, agent="ppo")
    assert next(row for row in read_rows(options["out"] / "mle/metrics.jsonl") if "loss" in row)["tokens"] == 9
    assert rlnlg.generate(options["out"], rows) == ["old dog", "new dog", "big dog"]
