"""Every supported family, loaded from disk with its own tokeniser class."""

import json
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import rlnlg
from rlnlg.cli import main
from rlnlg.data.example import Example
from rlnlg.envs import TokenGenerationEnv
from rlnlg.models.generation import decode
from tests.families import FAMILIES, fairseq, marian, write_family
from tests.tiny import WORDS, edit_json, generate_alone, load_alone, read_rows, tiny_policy, write_rows

pytestmark = [pytest.mark.filterwarnings("ignore:Recommended"), pytest.mark.xdist_group("families")]

REFERENCES = ["añb ñu", "john 's dog does n't bark .", "Łódź 中文, lazy"]
ROWS = [
    {"source": source, "references": [text]} for source, text in zip(["cat", "big dog", "ñ"], REFERENCES, strict=True)
]
LANGUAGES = {"source_language": "fr", "language": "de"}
TRAINING = {"lr": 0.01, "warmup": 0, "dropout": False, "guard": False, "precision": "fp32", "max_output_tokens": 30}
LANGUAGE_TOKENS = {
    "mbart": ("fr_XX", "de_DE"),
    "mbart-50": ("fr_XX", "de_DE"),
    "m2m100": ("__fr__", "__de__"),
    "nllb": ("fra_Latn", "deu_Latn"),
}
TABLE = "model.encoder.embed_positions.weight"


def train(model, out, rows=ROWS, steps=0, **options):
    options = {**TRAINING, "metrics": "chrf", "eval_every": steps or 1, **options}
    return rlnlg.train(model=model, data=rows, validation=rows, out=out, steps=steps, **options)


def load_policy(folder, **options):
    return rlnlg.load(folder, **options).policy


def round_trip(policy, texts):
    return policy.texts([], policy.targets([], texts))


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request, tmp_path_factory):
    """The family's name, and a run that has taken its model some way towards the references."""
    folder = tmp_path_factory.mktemp(request.param)
    train(write_family(folder, request.param), folder / "run", steps=25, **LANGUAGES)
    return request.param, folder / "run"


def test_references_survive_the_checkpoints_tokeniser(trained):
    _, run = trained
    assert round_trip(load_policy(run), REFERENCES) == REFERENCES
    tokenizer = load_alone(run / "best")[1]
    ids = tokenizer(text_target=REFERENCES)["input_ids"]
    assert [text.strip() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)] == REFERENCES


def test_any_text_of_the_datas_characters_survives(trained):
    policy = load_policy(trained[1])

    @settings(max_examples=25)
    @given(st.lists(st.text("añbŁź中文.,'", min_size=1, max_size=4), min_size=1, max_size=3).map(" ".join))
    def survives(text):
        assert round_trip(policy, [text]) == [text] or policy.targets([], [text]).cut_off.item()
        assert policy.lost_characters(Example("", text)) == 0

    survives()


def test_the_checkpoint_writes_what_validation_saw(trained):
    family, run = trained
    assert json.loads((run / "best/rlnlg.json").read_text())["step"] == 25
    seen = [row["output"] for row in read_rows(run / "best/outputs.jsonl")]
    assert len(set(seen)) > 1
    assert rlnlg.generate(run, ROWS) == seen
    tag = ">>deu<< " if family == "marian-multilingual" else ""
    assert generate_alone(*load_alone(run / "best"), [tag + row["source"] for row in ROWS]) == seen


def test_the_languages_are_read_written_and_saved(trained):
    family, run = trained
    policy, (model, tokenizer) = load_policy(run), load_alone(run / "best")
    read = tokenizer.convert_ids_to_tokens(policy.tokens.source("cat"))
    opening = tokenizer.convert_ids_to_tokens(list(policy.tokens.output_format.bos))
    if family == "marian-multilingual":
        assert read[0] == ">>deu<<"
    elif family in LANGUAGE_TOKENS:
        source, target = LANGUAGE_TOKENS[family]
        assert read[-1 if family == "mbart" else 0] == source
        assert opening == ([target] if family == "mbart" else ["</s>", target])
    else:
        assert not {token for pair in LANGUAGE_TOKENS.values() for token in pair} & {*read, *opening}
    written = model.generate(**tokenizer("cat", return_tensors="pt"))[0]
    assert tokenizer.convert_ids_to_tokens(written[: len(opening)]) == opening


def test_the_token_environment_reads_and_writes_as_the_policy_does(trained):
    _, run = trained
    options = {"prompt": "{source} dog", "max_source_tokens": 9, **LANGUAGES}
    policy, row = load_policy(run, **options), {"source": "cat " * 9, "references": REFERENCES[1]}
    env = TokenGenerationEnv([row], "chrf", run / "best", **options)
    assert env.reset()[0]["source"].tolist() == policy.tokens.source(row["source"])
    *_, last = map(env.step, round_trip(policy, [REFERENCES[1]])[0].ids)
    assert (last[2], last[4]["output"]) == (True, REFERENCES[1])


def test_characters_with_no_token_are_counted(trained):
    family, run = trained
    [output] = decode(load_policy(run), [Example("", "ça 東京 big ø")])
    assert output.lost_characters == (0 if family in ("bart", "led", "blenderbot") else 4)


@pytest.mark.slow(but=["flan-t5"])
@pytest.mark.parametrize("family", ["flan-t5", "marian", "m2m100", "nllb"])
@pytest.mark.parametrize("lora", [0, 2])
def test_a_run_with_added_characters_resumes_exactly(family, lora, tmp_path):
    model = write_family(tmp_path, family)
    for name, steps in ("whole", 2), ("parts", 1), ("parts", 2):
        train(model, tmp_path / name, steps=steps, eval_every=0, lora=lora, **LANGUAGES)
    whole, parts = (load_file(tmp_path / name / "last/model.safetensors") for name in ("whole", "parts"))
    torch.testing.assert_close(whole, parts, atol=0, rtol=0)


def test_marians_position_tables_are_neither_trained_nor_replaced(tmp_path):
    folder = write_family(tmp_path, "marian")
    table = torch.randn(600, 32)
    save_file(load_file(folder / "model.safetensors") | {TABLE: table}, folder / "model.safetensors")
    train(folder, tmp_path / "run", steps=2)
    assert load_alone(tmp_path / "run/last")[0].get_parameter(TABLE).equal(table)


def test_marian_with_a_larger_vocabulary_for_outputs_writes_all_of_it(tmp_path, capsys):
    sizes = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 128}
    train(write_family(tmp_path, "marian", marian(separate=True), **sizes), tmp_path / "run")
    assert "2 of 3 training references do not survive" in capsys.readouterr().err
    assert round_trip(load_policy(tmp_path / "run"), REFERENCES[1:2]) == REFERENCES[1:2]


def test_pegasus_loads_without_its_position_tables_but_not_without_a_learned_weight(tmp_path):
    whole = write_family(tmp_path, "pegasus")
    weights = load_file(whole / "model.safetensors")
    for name, dropped in {"tables": "embed_positions", "learned": "fc1"}.items():
        kept = {key: value for key, value in weights.items() if dropped not in key}
        assert len(kept) < len(weights)
        save_file(kept, shutil.copytree(whole, tmp_path / name) / "model.safetensors")
    torch.testing.assert_close(
        load_policy(tmp_path / "tables").model.cpu().state_dict(), load_alone(whole)[0].state_dict()
    )
    with pytest.raises(rlnlg.UserError, match="lacks 8 of its weights"):
        rlnlg.load(tmp_path / "learned")


def test_pegasus_writes_a_line_break_with_its_own_token(tmp_path):
    policy = load_policy(write_family(tmp_path, "pegasus"))
    [output] = round_trip(policy, ["a cat sat .\nthe dog ran ."])
    assert output == "a cat sat .\nthe dog ran ."
    assert policy.tokens.tokenizer.convert_tokens_to_ids("<n>") in output.ids


@pytest.mark.parametrize(("family", "is_lost"), [("t5", True), ("nllb", True), ("bart", False), ("pegasus", False)])
def test_a_run_says_how_many_references_do_not_survive(family, is_lost, tmp_path, capsys):
    rows = [*ROWS, {"source": "fish", "references": ["a cat\nthe dog", "a  big cat " * 20]}]
    train(write_family(tmp_path, family), tmp_path / "run", rows, **LANGUAGES)
    said = capsys.readouterr().err
    assert ("survive" in said) == is_lost
    message = r"1 of 5 training references do not survive the tokeniser: 'a cat\nthe dog' becomes 'a cat the dog'"
    assert (message in said) == is_lost


@pytest.mark.parametrize(("family", "is_tied"), [("t5", True), ("flan-t5", False), ("mt5", False), ("longt5", False)])
def test_an_export_says_whether_its_head_is_tied(family, is_tied, tmp_path):
    train(write_family(tmp_path, family), tmp_path / "run")
    train(tmp_path / "run", tmp_path / "again")
    for folder in (tmp_path / "run/last", tmp_path / "again/last"):
        assert json.loads((folder / "config.json").read_text())["tie_word_embeddings"] == is_tied
        assert ("lm_head.weight" not in load_file(folder / "model.safetensors")) == is_tied


@pytest.mark.parametrize("family", ["bart", "m2m100"])
@pytest.mark.parametrize("options", [{}, {"beams": 3}, {"min_output_tokens": 4}], ids=str)
def test_any_of_several_end_tokens_ends_an_output(family, options, tmp_path):
    folder, options = write_family(tmp_path, family), {"max_output_tokens": 12, **LANGUAGES, **options}
    examples = [Example("", row["source"]) for row in ROWS]
    [first, *_] = decode(load_policy(folder, **LANGUAGES), examples)
    edit_json(folder / "generation_config.json", eos_token_id=[2, first.ids[1]])
    policy = load_policy(folder, **options)
    outputs = decode(policy, examples)
    assert not any(first.ids[1] in output.ids[:-1] for output in outputs)
    assert min(len(output.ids) for output in outputs) > options.get("min_output_tokens", 0)
    if "min_output_tokens" not in options:
        assert any(output.ids[-1] == first.ids[1] and not output.cut_off for output in outputs)
    policy.save(tmp_path / "saved")
    assert generate_alone(*load_alone(tmp_path / "saved"), [row["source"] for row in ROWS]) == outputs
    env = TokenGenerationEnv(ROWS, "chrf", folder, **LANGUAGES)
    env.reset()
    assert env.step(first.ids[1])[2]


@pytest.mark.parametrize(("key", "limit"), [("max_source_tokens", 512), ("max_output_tokens", 158)])
def test_led_takes_as_many_tokens_as_it_has_positions_for(key, limit, tmp_path):
    folder, long = write_family(tmp_path, "led"), ["cat " * 600]
    with pytest.raises(rlnlg.UserError, match=f"{key}: this model has positions for at most {limit};"):
        rlnlg.generate(folder, long, **{key: limit + 1})
    least = limit if key == "max_output_tokens" else 2
    options = {"min_output_tokens": least, "max_output_tokens": least, key: limit}
    [output] = decode(load_policy(folder, **options), [Example("", long[0])])
    assert (output.source_cut, len(output.ids)) == (True, least)


@pytest.mark.parametrize("family", LANGUAGE_TOKENS)
def test_a_multilingual_model_asks_for_its_languages(family, tmp_path):
    folder = write_family(tmp_path, family)
    for options in ({}, {"language": "de"}):
        with pytest.raises(rlnlg.UserError, match="give --source-language"):
            rlnlg.generate(folder, ROWS, **options)
    with pytest.raises(rlnlg.UserError, match="no token for eo; give --language one of"):
        rlnlg.generate(folder, ROWS, source_language="en", language="eo")
    tokenizer = load_policy(folder, task="summarize", language="de").tokens.tokenizer
    assert tokenizer.src_lang == tokenizer.tgt_lang
    assert tokenizer.src_lang.startswith("de")


@pytest.mark.parametrize("family", LANGUAGE_TOKENS)
def test_a_models_saved_languages_are_kept_until_others_are_given(family, tmp_path):
    train(write_family(tmp_path, family), tmp_path / "run", **LANGUAGES)
    source, target = LANGUAGE_TOKENS[family]
    policy = load_policy(tmp_path / "run", language="fr")
    assert policy.tokens.tokenizer.convert_ids_to_tokens(policy.tokens.output_format.bos[-1]) == source

    plain = shutil.copytree(tmp_path / "run/last", tmp_path / "plain", ignore=shutil.ignore_patterns("rlnlg.json"))
    tokens = load_policy(plain, language="de").tokens
    assert {source, target} <= {
        *tokens.tokenizer.convert_ids_to_tokens([*tokens.source("a"), *tokens.output_format.bos])
    }
    with pytest.raises(rlnlg.UserError, match="and --language for the outputs"):
        rlnlg.load(plain, task="summarize")


def test_a_language_is_matched_to_the_models_code_by_name_region_and_script(tmp_path):
    codes = ["eng_Latn", "zho_Hans", "zho_Hant", "kor_Hang", "arb_Arab", "nob_Latn", "pes_Arab", "prs_Arab", "srp_Cyrl"]
    folder = write_family(tmp_path, "nllb", fairseq("NllbTokenizer", "bpe", extra_special_tokens=codes))

    def written(language):
        return load_policy(folder, source_language="English", language=language).tokens.tokenizer.tgt_lang

    expected = {"zh": "zho_Hans", "zh-TW": "zho_Hant", "ko": "kor_Hang", "ar": "arb_Arab", "no": "nob_Latn"}
    assert {language: written(language) for language in expected} == expected
    with pytest.raises(rlnlg.UserError, match=r"several tokens for fa; .* such as pes_Arab, prs_Arab$"):
        written("fa")
    with pytest.raises(rlnlg.UserError, match=r"no token for sr-Latn; .* such as srp_Cyrl$"):
        written("sr-Latn")
    assert written("prs_Arab") == "prs_Arab"


def test_a_tag_in_a_marian_source_or_prompt_is_not_doubled(tmp_path):
    folder = write_family(tmp_path, "marian-multilingual")
    by_language = load_policy(folder, language="fr").tokens.source("cat")
    assert load_policy(folder, language="de").tokens.source(">>fra<< cat") == by_language
    assert load_policy(folder, prompt=">>fra<<").tokens.source("cat") == by_language
    with pytest.raises(rlnlg.UserError, match="no token for en; give --language one of its 2 languages"):
        rlnlg.load(folder)


def test_a_prompts_braces_are_not_added_to_the_vocabulary(tmp_path):
    train(write_family(tmp_path, "t5"), tmp_path / "run", ROWS[1:2], prompt="Cäll:\n{source}")
    assert json.loads((tmp_path / "run/last/rlnlg.json").read_text())["start"]["characters"] == "ä"


@pytest.mark.parametrize(("typed", "prompt"), [(r"Call:\n{source}", "Call:\n{source}"), (r"a\\nb\t", r"a\nb\t")])
def test_a_line_break_can_be_typed_in_a_prompt(typed, prompt, tmp_path):
    model, data = write_family(tmp_path, "t5"), write_rows(tmp_path / "rows.jsonl", ROWS)
    arguments = ["--model", model, "--data", data, "--out", tmp_path / "run", "--steps", 0, "--eval-every", 0]
    assert main(["train", "--prompt", typed, *map(str, arguments)]) == 0
    assert load_policy(tmp_path / "run").settings.prompt == prompt


@pytest.mark.parametrize("prompt", ["{text}", "a {} b", "{source} or {source}", "{{source}}", "{ source }"])
def test_a_field_that_nothing_fills_is_refused(prompt, tmp_path):
    folder = write_family(tmp_path, "t5")
    uses = [
        lambda: train(folder, tmp_path / "run", prompt=prompt),
        lambda: rlnlg.generate(folder, ROWS, prompt=prompt),
        lambda: TokenGenerationEnv(ROWS, "chrf", folder, prompt=prompt),
    ]
    for use in uses:
        with pytest.raises(rlnlg.UserError, match="prompt: nothing fills"):
            use()
    assert train(folder, tmp_path / "run", prompt='{"text": "{source}"}')["step"] == 0


def test_a_checkpoint_that_was_trained_with_an_unfilled_field_still_opens(tmp_path):
    train(write_family(tmp_path, "t5"), tmp_path / "run")
    manifest = tmp_path / "run/best/rlnlg.json"
    edit_json(manifest, config=json.loads(manifest.read_text())["config"] | {"prompt": "{text}"})
    assert load_policy(tmp_path / "run").settings.prompt == "{text}"


def test_marian_with_a_smaller_vocabulary_for_outputs_drafts_nothing_from_its_source():
    sizes = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 12}
    fast, general = (tiny_policy("marian", fast, model_changes=sizes) for fast in (True, False))
    rows = [Example("1", " ".join(f"{word} old" for word in WORDS))]
    assert fast.generate(rows) == general.generate(rows)
