"""GRPO's gradient against TRL's own trainer, on the same samples."""

import torch

from rlnlg.agents.agent import Batch
from rlnlg.config import Generation
from rlnlg.models.pretrained import PretrainedPolicy
from tests.agents.test_gradients import agent_for, taken_gradient, update
from tests.tiny import flat, tiny_model, toy_examples

SAMPLES, MOST_TOKENS = 4, 30


def spread_out(completion_ids, **_):
    """Large, so that the 0.0001 which TRL adds to a standard deviation is lost in rounding."""
    return [100.0 * sum(ids) for ids in completion_ids]


def test_grpos_gradient_is_that_of_trls_dr_grpo_loss_times_the_length_limit(tmp_path, monkeypatch):
    import trl
    from datasets import Dataset

    examples, (model, tokenizer) = toy_examples(2), tiny_model("llama")
    tokenizer.eos_token = "<end>"
    model.generation_config.eos_token_id = model.config.eos_token_id = tokenizer.eos_token_id
    config = trl.GRPOConfig(
        output_dir=tmp_path,
        per_device_train_batch_size=2 * SAMPLES,
        num_generations=SAMPLES,
        max_completion_length=MOST_TOKENS,
        loss_type="dr_grpo",
        scale_rewards="group",
        beta=0.0,
        bf16=False,
        use_cpu=True,
        report_to="none",
    )
    rows = [{"prompt": [{"role": "user", "content": example.source}]} for example in examples]
    trainer = trl.GRPOTrainer(model, spread_out, config, Dataset.from_list(rows), processing_class=tokenizer)
    trainer.current_gradient_accumulation_steps = 1
    inputs = trainer._generate_and_score_completions([row for row in rows for _ in range(SAMPLES)])
    trainer.compute_loss(model.train(), inputs).backward()
    theirs = flat(weight.grad for weight in model.parameters())
    model.zero_grad()

    policy = PretrainedPolicy(model, tokenizer, Generation(max_output_tokens=MOST_TOKENS))
    output_format = policy.tokens.output_format
    ids = torch.nn.functional.pad(inputs["completion_ids"], (1, 0), value=output_format.pad).view(2, SAMPLES, -1)
    actions = output_format.actions(ids, torch.ones(2, SAMPLES, dtype=torch.long))
    assert len(actions.lengths.unique()) > 1
    monkeypatch.setattr(policy, "sample", lambda *_: actions)
    update(agent_for(policy, spread_out, examples, agent="grpo", samples=SAMPLES), Batch(0, 0, [0, 1], examples))
    assert theirs.norm() > 0.1
    assert (taken_gradient(policy) - MOST_TOKENS * theirs).norm() < 1e-4 * MOST_TOKENS * theirs.norm()
