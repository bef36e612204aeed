import pytest

from rlnlg.agents.algorithms import ALGORITHMS
from rlnlg.config import STAGES, TASKS, Config, read_layers, resolve, to_yaml
from rlnlg.config.usage import KeyUsage
from rlnlg.errors import UserError


def load(tmp_path, *texts, stage="rl", remembered=None, **options):
    files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return resolve(Config, read_layers(files, {"data": "rows.jsonl", **options}), stage, remembered)


def test_files_merge_left_to_right_over_the_task_and_under_the_flags(tmp_path):
    config = load(tmp_path, "task: simplify\nlr: 1\nkl: 1\nseed: 1", "kl: 2\nseed: 2", seed="3")
    assert (config.reward, config.lr, config.kl, config.seed) == ("0.8*sari + 0.2*bleu", 1, 2, 3)


def test_a_section_sets_one_stage_and_a_later_flag_sets_both(tmp_path):
    text = "lr: 1\nsteps: 9\nmle: {lr: 2, steps: 5}\nagent: scst"
    mle, rl = (load(tmp_path, text, stage=stage, steps=7, rl_batch_size=3) for stage in STAGES)
    assert (mle.agent, mle.lr, mle.steps, mle.batch_size) == ("mle", 2, 7, 32)
    assert (rl.agent, rl.lr, rl.steps, rl.batch_size) == ("scst", 1, 7, 3)


def test_yaml_values_mean_what_they_look_like(tmp_path):
    text = b"\xef\xbb\xbflanguage: no\r\nguard: off\r\nlr: 1e-4\r\nprompt: 007\r\nminutes: null\r\nbatch-size: 010\r\n"
    config = load(tmp_path, text)
    assert (config.language, config.guard, config.lr, config.prompt) == ("no", False, 1e-4, "007")
    assert (config.minutes, config.batch_size) == (None, 10)


def test_a_checkpoints_settings_hold_unless_another_task_is_named(tmp_path):
    remembered = {"task": "simplify", "prompt": "Own: ", "beams": 3}
    assert load(tmp_path, remembered=remembered, beams=2).model_dump(include={"reward", "prompt", "beams"}) == {
        "reward": "0.8*sari + 0.2*bleu",
        "prompt": "Own: ",
        "beams": 2,
    }
    assert load(tmp_path, remembered=remembered, task="summarize").prompt == "summarize: "


@pytest.mark.parametrize("prompt", ["", "null", "~", "no", " a: b\n{source} # c", "é"])
def test_a_saved_config_gives_the_same_stages_back(prompt, tmp_path):
    stages = [load(tmp_path, stage=stage, task="simplify", prompt=prompt, mle_lr=0.5, kl=0.25) for stage in STAGES]
    usages = [KeyUsage(config, ALGORITHMS[config.agent]) for config in stages]
    assert [load(tmp_path, to_yaml(*usages), stage=stage) for stage in STAGES] == stages
    alone = [load(tmp_path, to_yaml(one), stage=stage) for one, stage in zip(usages, STAGES, strict=True)]
    assert alone == [config.model_copy(update={"tune_decoding": False}) for config in stages]  # only a run has it


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize: 3", r"0.yaml: unknown key batchsize; did you mean batch_size\?"),
        ("rl: {learning: 3}", "unknown key rl_learning"),
        ("lr: fast", "lr: should be a valid number.*'fast'"),
        ("lr: nan", "lr: should be a finite number"),
        ("temperature: 0", "temperature: should be greater than 0"),
        ("precision: fp16", "precision: fp16 overflows .* use bf16"),
        ("task: juggle", "task: should be 'summarize'"),
        ("steps: 1\nsteps: 2", "0.yaml, line 2: steps is set twice"),
        ("steps: 1\n  lr: 2", "0.yaml, line 2"),
        ("batch_size: 1\nbatch-size: 2", "line 2: batch-size is set twice"),
        ("rl_lr: 1\nrl: {lr: 2}", "0.yaml: rl_lr is set twice"),
        ("rl:\nlr: 2", "0.yaml: rl is a section, so it needs lines .* indented"),
        ("rl: {seed: 2}", "rl_seed: seed cannot be set for this stage alone"),
        ("task: simplify\nprompt:", '0.yaml: prompt has no value; write "" for none'),
        ("prompt: !important say it", "line 1: the tag !important is not supported"),
        ("~: 1", "unknown key None"),
        (" \n", "0.yaml is empty"),
        ("- steps", "expected lines of `key: value`"),
        (b"prompt: caf\xe9", "not UTF-8"),
    ],
)
def test_a_mistake_is_named(text, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("task", sorted(TASKS.keys() - {"extract"}))
def test_no_generating_task_blocks_token_trigrams_which_garbles_repeated_names(task):
    assert not resolve(Config, [{"task": task, "data": "rows"}], "rl").block_trigrams


def test_a_key_that_only_rl_uses_may_stand_in_its_section(tmp_path):
    config = load(tmp_path, "rl: {kl: 0.5, agent: scst}")
    assert (config.kl, config.agent) == (0.5, "scst")


@pytest.mark.parametrize("text", ["rl: {kl: 0.5}\nkl: 0.1", "kl: 0.1\nrl: {kl: 0.5}"])
def test_a_section_wins_over_the_rest_of_its_file_in_any_order(text, tmp_path):
    assert load(tmp_path, text).kl == 0.5


@pytest.mark.parametrize("null", ["", "~", "null", "NULL"])
def test_no_value_takes_back_what_an_earlier_file_gave(null, tmp_path):
    config = load(tmp_path, "minutes: 5\nseed: 3\nlm: a", f"minutes: {null}\nseed: {null}", lm=None)
    assert (config.minutes, config.seed, config.lm) == (None, 0, "a")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "  \n"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, line_end, tmp_path):
    lines = ["---", 'prompt: "Résumé: " # é', "guard: FALSE", "rl:", "  lr: !!float 1e-3", "  steps: '7'"]
    config = load(tmp_path, line_end.join(lines).encode(encoding))
    assert (config.prompt, config.guard, config.lr, config.steps) == ("Résumé: ", False, 1e-3, 7)


def test_a_no_break_space_is_pointed_out_unless_it_is_in_a_comment(tmp_path, capsys):
    assert load(tmp_path, "seed: 1 # a\xa0b\nprompt: a\xa0b").prompt == "a\xa0b"
    assert "0.yaml, line 2 has a no-break space" in capsys.readouterr().err
