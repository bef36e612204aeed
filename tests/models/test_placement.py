"""Each kind of policy and judge keeps its tensors on the right device, as a GPU would insist."""

import pytest
import torch

import rlnlg
from rlnlg.config.parts import ARCHITECTURES
from rlnlg.rewards import load_reward
from rlnlg.rewards.learned.causal import CausalModel
from rlnlg.rewards.learned.cloze import ClozeModel
from rlnlg.rewards.learned.inference import InferenceModel
from rlnlg.rewards.learned.matching import TokenMatcher
from rlnlg.rewards.learned.surprisal import SurprisalModel
from tests.architectures import COMBINATIONS, SIZES, rows_for
from tests.articles import tiny_encoder
from tests.fake_gpu import CUDA, WrongDevice, fake_gpu
from tests.tiny import saved, tiny_model, tokenizer_for, toy_examples, toy_rows

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real GPU"),
    pytest.mark.filterwarnings("ignore:.*(cuDNN|CUDA)"),
]
STEP = {"steps": 1, "batch_size": 2, "guard": False, "eval_every": 0}
ROWS = toy_rows(4)


def trains_and_decodes(tmp_path, rows=ROWS, **settings):
    with fake_gpu() as gpu:
        rlnlg.train(**STEP | settings, data=rows, validation=rows, test=rows, out=tmp_path / "run")
        outputs = rlnlg.load(tmp_path / "run")(rows[:2])
    assert gpu.products
    assert len(outputs) == 2


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there[:1].numpy(),
        lambda there: torch.cat([there.cpu(), there.double()]),
        lambda there: torch.nn.Linear(2, 2)(there),
    ],
)
def test_the_fake_gpu_refuses_what_a_real_one_does(mistake):
    with fake_gpu() as gpu:
        there = torch.zeros(2).to(CUDA)
        assert (there[torch.tensor([0])] * torch.tensor(2.0)).device == CUDA
        with pytest.raises(WrongDevice):
            mistake(there)
        with pytest.raises(WrongDevice, match="graph"):
            gpu.capture(lambda: bool(there.any()))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("flan-t5", {"agent": "mle", "beams": 2, "block_trigrams": True, "batch_tokens": 0}),
        ("flan-t5", {"agent": "nlpo", "epochs": 2, "entropy": 0.1, "min_output_tokens": 2}),
        ("bart", {"agent": "rloo", "lora": 2, "precision": "bf16", "keep": "rouge1", "intermediate": True}),
        ("m2m100", {"agent": "mixer", "mixer_tokens": 1, "beams": 2, "activation_checkpointing": True}),
        ("llama", {"agent": "ppo", "epochs": 2, "beams": 2}),
        ("gemma3_text", {"agent": "dpo", "lora": 2, "activation_checkpointing": True}),
        ("gpt2", {"agent": "scst"}),
        ("gpt_neox", {"agent": "mrt"}),
        ("opt", {"agent": "best-of-n", "beams": 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else value["agent"],
)
def test_pretrained_generators(family, settings, tmp_path):
    model = saved(tmp_path / "model", *tiny_model(family))
    trains_and_decodes(tmp_path, model=model, max_output_tokens=3, **settings)


@pytest.mark.parametrize("name", [*ARCHITECTURES, "everything", "transformer", "gat", "reranked"])
def test_models_built_from_parts(name, tmp_path):
    settings = {**SIZES, **COMBINATIONS[name], "max_output_tokens": 3}
    rows = [{**row.columns, "source": row.source, "references": row.references} for row in rows_for(settings)]
    trains_and_decodes(tmp_path, rows, agent="rloo", samples=2, keep="none", mle_weight=0.5, **settings)


@pytest.mark.parametrize(("model", "agent"), [("refresh", "refresh"), ("refresh", "rloo"), ("encoder", "mle")])
def test_extractors(model, agent, tmp_path):
    rows = [{**row, "source": f"{row['source']}. The cat sat. A dog ran. An old bird flew."} for row in ROWS]
    model = tiny_encoder(tmp_path) if model == "encoder" else model
    trains_and_decodes(tmp_path, rows, task="extract", model=model, agent=agent, hidden_size=8)


def test_judges_give_the_same_scores(tmp_path, causal_folder):
    import transformers

    tokenizer, texts = tokenizer_for("bart"), ["the cat sat", "a dog ran in the park"]
    tokenizer.mask_token = "<unk>"
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    labels = {"id2label": {0: "entailment", 1: "neutral"}, "vocab_size": len(tokenizer)}
    relative = {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
    classifier = transformers.DebertaV2Config(**sizes, **labels, **relative, pooler_hidden_size=16)
    nli = str(saved(tmp_path / "nli", transformers.DebertaV2ForSequenceClassification(classifier), tokenizer))
    masked = transformers.BertForMaskedLM(transformers.BertConfig(**sizes, **labels))
    bert = str(saved(tmp_path / "bert", masked, tokenizer))

    def scores():
        return [
            *InferenceModel(nli, torch.float32).log_odds([texts, texts[::-1]]),
            *next(TokenMatcher(bert, 1).best_matches([texts]))[0],
            *ClozeModel(bert, torch.float32).shortfalls([[0, 5, 6, 2]], [[1, 2]], 2)[0],
            *CausalModel(str(causal_folder)).measure(texts, False)[:, 0],
            *(token.nats for row in SurprisalModel(str(causal_folder), torch.float32).read(texts) for token in row),
            *load_reward(f"reward_model(model={nli}, label=neutral)")(texts, toy_examples(2)).total,
        ]

    expected = scores()
    with fake_gpu() as gpu:
        assert scores() == pytest.approx(expected, abs=1e-4)
    assert gpu.products
