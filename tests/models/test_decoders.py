"""The fast path's decoders write what transformers' own step does: with drafts, with static shapes, and in bf16."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rlnlg
from rlnlg.config import Generation
from rlnlg.models.fast import causal, encoding, kv_cache, static_step
from rlnlg.models.fast.causal_decoder import CausalDecoder, CausalStep
from rlnlg.models.fast.cuda_graph import StaticDecoder
from rlnlg.models.pretrained import PretrainedPolicy
from tests.tiny import load_alone, tiny_policy, toy_examples, toy_rows

EXAMPLES = toy_examples(7)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=10))
def test_compacting_fills_every_place_and_overwrites_no_row_that_is_wanted(parents):
    places = kv_cache.compacted(parents)
    assert sorted(places) == list(range(len(parents)))
    assert not {new for old, new in zip(parents, places, strict=True) if old != new} & set(parents)


@pytest.mark.parametrize("family", ["flan-t5", "bart", "mistral", "gpt2"])
@torch.no_grad()
def test_feeding_several_tokens_and_taking_some_back_equals_stepping(family, monkeypatch):
    monkeypatch.setattr(kv_cache, "LONG_SOURCE", 4)
    monkeypatch.setattr(encoding, "ENCODED_AT_ONCE", 25)
    policy, ids = tiny_policy(family), torch.randint(4, 20, (3, 20), generator=torch.Generator().manual_seed(0))
    general = PretrainedPolicy(policy.model, policy.tokens.tokenizer, policy.settings, fast=False)
    stepping = general.encode(EXAMPLES[:3]).decoder(1, 20)
    expected = torch.stack([stepping.step(tokens.contiguous()) for tokens in ids.T], dim=1)

    decoder = policy.encode(EXAMPLES[:3]).decoder(1, 20)
    decoder.feed([[*ids[0, :2].tolist(), 5, 5, 5], ids[1, :1].tolist(), ids[2, :4].tolist()], [0, 0, 0])
    decoder.keep(torch.tensor([0, 2]))
    logits = decoder.feed([ids[0, 2:4].tolist(), ids[2, 4:].tolist()], [2, 4])
    torch.testing.assert_close(logits, torch.cat([expected[0, 2:4], expected[2, 4:]]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("kind", "decoder"), [("model", kv_cache.FastDecoder), ("causal", CausalDecoder)])
def test_a_model_that_copies_takes_fewer_passes_for_the_same_outputs(kind, decoder, request, monkeypatch):
    model, tokenizer = load_alone(request.getfixturevalue(f"{kind}_folder"))
    passes, feed = [], decoder.feed
    monkeypatch.setattr(decoder, "feed", lambda *arguments: passes.append(1) or feed(*arguments))
    fast, general = (PretrainedPolicy(model, tokenizer, Generation(), fast=fast) for fast in (True, False))
    outputs = [fast.generate([example])[0].ids for example in EXAMPLES]
    assert outputs == [output.ids for output in general.generate(EXAMPLES)]
    assert 0 < len(passes) < sum(map(len, outputs))


@pytest.mark.parametrize("kind", ["model", "causal"])
@pytest.mark.parametrize("search", [{}, {"beams": 3}])
def test_a_gpus_static_step_gives_the_same_search_as_sources_finish(kind, search, request, monkeypatch):
    model, tokenizer = load_alone(request.getfixturevalue(f"{kind}_folder"))
    policy = PretrainedPolicy(model, tokenizer, Generation(max_output_tokens=9, **search))
    expected = policy.generate(EXAMPLES)

    def of_sources(self, samples, positions):
        step = static_step.EncoderDecoderStep(self.transformer, self.cross_cache, samples, positions, False)
        return StaticDecoder(step, self.sources, samples, policy.device)

    def of_prompts(self, samples, positions):
        step = CausalStep(self.model, self.prompts, self.last_tokens, self.last_positions, samples, positions)
        return StaticDecoder(step, self.sources, samples, policy.device)

    monkeypatch.setattr(encoding.FastEncoding, "decoder", of_sources)
    monkeypatch.setattr(causal.CausalEncoding, "decoder", of_prompts)
    assert policy.generate(EXAMPLES) == expected


@pytest.mark.parametrize(("native", "dtype"), [("bf16", torch.bfloat16), ("fp32", torch.float32)])
def test_decoding_is_in_bf16_only_where_it_is_asked_for_and_fast(native, dtype, model_folder, monkeypatch, capsys):
    monkeypatch.setattr("rlnlg.runtime.hardware.fastest_precision", lambda: native)
    dtypes, feed = [], kv_cache.FastDecoder.feed
    monkeypatch.setattr(
        kv_cache.FastDecoder, "feed", lambda *given: dtypes.append(given[0].cache.dtype) or feed(*given)
    )
    rows = toy_rows(10 + len(str(dtype)))
    exact = rlnlg.generate(model_folder, rows)
    assert set(dtypes) == {torch.float32}
    quick = rlnlg.generate(model_folder, rows, precision="bf16")
    assert dtypes[-1] == dtype
    assert sum(map(str.__eq__, exact, quick, strict=True)) >= 0.8 * len(rows)
    assert ("no fast bf16" in capsys.readouterr().err) == (native == "fp32")
