"""What every combination of parts must do."""

import pytest
import torch

import rlnlg
from rlnlg.agents.agent import Batch
from rlnlg.models.beam import beam_search
from rlnlg.models.parts.vocabulary import END
from rlnlg.models.policy import Sampling
from tests.agents.test_gradients import agent_for, update
from tests.architectures import COMBINATIONS, SIZES, built, config_of, rows_for, unwrapped
from tests.tiny import assert_same_run, noise, read_rows

pytestmark = pytest.mark.parametrize("settings", COMBINATIONS.values(), ids=COMBINATIONS)


@pytest.fixture
def examples(settings):
    return rows_for(settings)


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.7, min_tokens=2)], ids=["plain", "tempered"])
def test_step_by_step_and_teacher_forced_log_probabilities_agree(settings, examples, sampling):
    policy = built(**settings)
    with torch.no_grad():
        unwrapped(policy).model.bias[END] += 2.5  # so that outputs end at different times
    encoding = policy.encode(examples)
    actions = policy.sample(encoding, noise(policy, len(examples), 3), sampling)
    ids, decoder, stepped = actions.ids.flatten(0, 1), encoding.decoder(3, 0), [torch.zeros(12, dtype=torch.float64)]
    for position in range(1, ids.shape[1]):
        logits = decoder.step(ids[:, position - 1]).detach() / sampling.temperature
        logits[:, END] = -torch.inf if position <= sampling.min_tokens else logits[:, END]
        stepped.append(logits.log_softmax(-1).gather(1, ids[:, position, None])[:, 0])
    expected = torch.stack(stepped, dim=1).view_as(actions.ids).masked_fill(~actions.mask, 0)
    assert len(actions.lengths.unique()) > 1
    torch.testing.assert_close(policy.score(encoding, actions, sampling).log_probs, expected)


def test_padding_changes_nothing(settings, examples):
    policy, uniform = built(**settings), noise(built(**settings), len(examples), 2)

    def results(rows, uniform):
        encoding = policy.encode(rows)
        targets = policy.targets(rows, [row.references[0] for row in rows])
        scores = policy.score(encoding, targets, Sampling())
        texts = policy.texts(rows, policy.sample(encoding, uniform, Sampling()))
        return scores.log_probs.sum((1, 2)), policy.supervised_loss(encoding, targets, 0), texts, policy.generate(rows)

    together, alone = results(examples, uniform), [results([row], uniform[i : i + 1]) for i, row in enumerate(examples)]
    torch.testing.assert_close(together[0], torch.cat([one[0] for one in alone]))
    torch.testing.assert_close(together[1], sum(one[1] for one in alone))
    assert [together[part] for part in (2, 3)] == [[text for one in alone for text in one[part]] for part in (2, 3)]


def test_a_beam_of_one_is_greedy_and_a_wider_one_ignores_its_company(settings, examples):
    policy, wide = (
        built(**settings, lexical_weight=0, writes_unknown=True),
        built(**settings, beams=3, max_output_tokens=8),
    )
    inner = unwrapped(policy)
    actions = beam_search(policy.encode(examples), inner.output_format, inner.device, inner.settings)
    assert policy.texts(examples, actions) == policy.generate(examples)
    assert wide.generate(examples) == [wide.generate([row])[0] for row in examples]


def test_every_weight_gets_a_finite_gradient(settings, examples):
    policy = built(**settings, scheduled_sampling=0.5)
    update(agent_for(policy), Batch(0, 0, range(4), examples))
    assert [name for name, one in policy.trainable().items() if one.grad is None or not 0 < one.grad.norm() < 1e3] == []


@pytest.mark.slow(but=["seq2seq", "gtr-lstm"])
def test_it_overfits_resumes_and_loads_and_then_rl_raises_a_reward(settings, examples, tmp_path):
    rows = [{"source": row.source, "references": row.references, **row.columns} for row in examples]
    data = {"data": rows * 2, "validation": rows, "test": rows, "eval_every": 0, "warmup": 2}
    mle = {**SIZES, **settings, **data, "lr": 0.03, "dropout_rate": 0.01, "batch_size": 8}
    mle |= {"coverage_weight": 0.1} if config_of(**settings).coverage else {}
    for out, steps in (("whole", 3), ("resumed", 2), ("resumed", 3)):
        rlnlg.train(**mle, steps=steps, out=tmp_path / out)
    rounding = 1e-4 if torch.cuda.is_available() else 0  # a GPU adds scattered values in any order
    assert_same_run(tmp_path / "whole", tmp_path / "resumed", rounding)
    rlnlg.train(**mle, steps=70, out=tmp_path / "whole")
    assert rlnlg.generate(tmp_path / "whole", rows) == [row["references"][0] for row in rows]

    def brevity(completion_ids):
        return [-len(ids) for ids in completion_ids]

    rl = {"reward": brevity, "guard": False, "lr": 0.03, "steps": 8, "batch_size": 4, "kl": 0.01, "keep": "none"}
    rlnlg.train(**data, **rl, model=tmp_path / "resumed", out=tmp_path / "rl")
    log = read_rows(tmp_path / "rl/metrics.jsonl")
    assert log[0]["kl"] == pytest.approx(0, abs=1e-4)
    assert log[-1]["reward"] > log[0]["reward"] / 2
