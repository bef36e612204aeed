"""What each published part is there to do."""

from dataclasses import replace
from itertools import accumulate

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

import rlnlg
from rlnlg.data.example import Example
from rlnlg.models.parts.attention import DAMPING, intra_temporal_scores, pagerank, rank_gains
from rlnlg.models.parts.encoders import GatedConvolutionalEncoder, RecurrentEncoder, TransformerEncoder
from rlnlg.models.parts.sources import paragraph_lengths
from rlnlg.models.parts.vocabulary import END, UNKNOWN
from tests.architectures import ROWS, SIZES, built, forced_steps
from tests.tiny import flat, toy_rows

LONG = ROWS[0]


def reach(encoder, place, length=15):
    """The tokens that a state depends on."""
    inputs = torch.randn(1, length, 4, requires_grad=True)
    encoder(inputs, torch.ones(1, length, dtype=torch.bool))[0][0, place].square().sum().backward()
    return inputs.grad[0].abs().sum(1).nonzero()[:, 0].tolist()


def auxiliary(policy, example, text=None):
    targets = policy.targets([example], [text or example.references[0]])
    return policy.encode([example]).supervised_losses(targets)


@pytest.mark.parametrize("model", ["seq2seq", "paulus", "hierarchical", "dca"])
def test_attention_sums_to_one_and_none_goes_to_padding(model):
    policy = built(model=model)
    memory = policy.encode(ROWS).memory
    state = policy.model.decoder.start(memory)
    for token in policy.targets([LONG], LONG.references).ids[0, 0]:
        attention = policy.model.step(token.repeat(4), state, memory).attention
        assert attention.sum(1).tolist() == pytest.approx([1] * 4)
        assert attention[1, 4:].count_nonzero() == 0


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm"])
def test_the_last_token_reaches_the_first_state_only_when_bidirectional(kind):
    assert [reach(RecurrentEncoder(kind, 4, 8, 2, both, 0), 0, length=4) for both in (False, True)] == [
        [0],
        [0, 1, 2, 3],
    ]


@pytest.mark.parametrize(("layers", "width"), [(1, 3), (3, 3), (2, 5)])
def test_convolutional_layers_see_exactly_their_window(layers, width):
    assert len(reach(GatedConvolutionalEncoder(4, 8, layers, width, 0), 7)) == layers * (width - 1) + 1


def test_without_positions_a_transformer_is_blind_to_order():
    encoder, inputs, order = TransformerEncoder(4, 8, 2, 2, 0), torch.randn(1, 5, 4), [3, 0, 4, 1, 2]
    for encoder.position_scale, is_blind in ((1, False), (0, True)):
        plain, permuted = (encoder(one, torch.ones(1, 5, dtype=torch.bool))[0] for one in (inputs, inputs[:, order]))
        assert torch.allclose(plain[:, order], permuted, atol=1e-5) == is_blind


def test_an_unknown_source_word_gets_the_attention_of_all_its_places_and_the_whole_sums_to_one():
    policy, example = built(model="pointer-generator"), Example("1", "Zed sat on Zed", ("Zed",))
    (step, _), memory = forced_steps(policy, example)
    probabilities = policy.model.probabilities(step, memory.ids, 1)[0]
    assert probabilities.sum().item() == pytest.approx(1)
    assert probabilities[-1].item() == pytest.approx(((1 - step.p_gen) * step.attention[0, [0, 3]].sum()).item())
    assert policy.texts([example], policy.targets([example], ["Zed and Zed"])) == ["Zed <unk> Zed"]


@pytest.mark.parametrize("attention", ["additive", "bilinear"])
def test_coverage_changes_the_attention_and_its_loss_is_the_overlap(attention):
    policy = built(model="pointer-generator", attention=attention, coverage_weight=2)
    steps, memory = forced_steps(policy, LONG)
    history = torch.cat([step.attention for step in steps])
    assert auxiliary(policy, LONG)["coverage"].item() == pytest.approx(
        2 * history.minimum(history.cumsum(0) - history).sum()
    )
    state = policy.model.decoder.start(memory)
    state.coverage[0, 0] = 1
    assert not torch.allclose(
        policy.model.step(torch.tensor([2]), state, memory).attention, steps[0].attention, atol=1e-4
    )


def test_the_coverage_loss_counts_from_its_step():
    policy = built(model="pointer-generator", coverage_from=5)
    targets = policy.targets([LONG], LONG.references[:1])
    early, late = (policy.supervised_loss(policy.encode([LONG]), targets, step) for step in (4, 5))
    assert (late - early).item() == pytest.approx(auxiliary(policy, LONG)["coverage"].item())


def test_an_unseen_word_of_known_characters_needs_no_unknown_token():
    vocabulary = built(model="seq2seq", vocabulary="character").vocabulary
    assert UNKNOWN not in (ids := vocabulary.encode(vocabulary.split("tomcat ranked")))
    assert vocabulary.decode(ids) == "tomcat ranked"


def test_pagerank_is_the_limit_of_power_iteration():
    affinities = torch.randn(1, 6, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    edges, restart = affinities[0, :5, :5].exp().fill_diagonal_(0), torch.eye(5, dtype=torch.float64)[0]
    ranks = restart
    for _ in range(400):
        ranks = (1 - DAMPING) * restart + DAMPING * (edges / edges.sum(0)) @ ranks
    assert pagerank(affinities, torch.arange(6)[None] < 5)[0].tolist() == pytest.approx([*ranks.tolist(), 0])


def test_a_sentence_whose_rank_fell_gets_nothing_and_ranks_change_only_between_output_sentences():
    assert rank_gains(torch.tensor([[0.5, 0.1, 0.4]]), torch.tensor([[0.2, 0.5, 0.3]]))[0].tolist() == pytest.approx(
        [0.75, 0, 0.25]
    )
    steps, memory = forced_steps(built(model="hierarchical"), LONG)
    weights = torch.cat([(step.attention[:, None] * memory.segment_mask).sum(-1) for step in steps])
    assert (weights.diff(dim=0).abs().sum(1) > 1e-9).tolist() == [False, False, False, True] * 2
    assert weights[4].min() == 0 < weights[0].min()


@pytest.mark.parametrize("messages", [True, False])
def test_an_agent_hears_of_another_chunk_only_by_messages(messages):
    policy = built(model="dca", messages=messages)
    first, second = (policy.encode([Example("1", f"The cat\nsat {word}\na mat")]).memory for word in ("on", "in"))
    assert first.segment_mask[0].sum(1).tolist() == [2, 2, 2]
    assert torch.equal(first.states[0, :2], second.states[0, :2]) != messages


@pytest.mark.parametrize(("paragraphs", "lengths"), [(True, [7, 7, 4]), (False, [6, 6, 6])])
def test_an_agent_reads_whole_sentences_or_else_an_even_share_of_the_tokens(paragraphs, lengths):
    memory = built(model="dca", paragraphs=paragraphs).encode([LONG]).memory
    assert memory.segment_mask[0].sum(1).tolist() == lengths


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(2, 6))
def test_paragraphs_end_where_sentences_do_and_leave_no_agent_idle(sentences, agents):
    lengths = paragraph_lengths(sentences, agents)
    assert (len(lengths), sum(lengths)) == (min(agents, len(sentences)), sum(sentences))
    assert min(lengths) > 0 and set(accumulate(lengths)) <= set(accumulate(sentences))


def test_paragraphs_are_as_even_as_their_sentences_allow():
    assert paragraph_lengths([5, 5, 4, 6, 9, 1], 3) == [10, 10, 10]
    assert paragraph_lengths([1, 1, 1, 30], 3) == [2, 1, 30]


@pytest.mark.parametrize("paragraphs", [True, False])
def test_only_their_places_tell_the_decoder_the_order_of_two_later_chunks(paragraphs):
    policy = built(model="dca", paragraphs=paragraphs)
    first, second = (
        forced_steps(policy, Example("1", f"A bird flew. {text}"), "It ran.")[0][0].features
        for text in ("A dog ran. It was red.", "It was red. A dog ran.")
    )
    assert torch.allclose(first, second, rtol=0, atol=1e-12) != paragraphs


def test_the_cohesion_loss_is_the_cosine_between_the_ends_of_neighbouring_sentences():
    policy, text = built(model="dca"), "It sat.\nIt ran. It was."
    ends = [forced_steps(policy, LONG, text)[0][index].hidden for index in (2, 6, 9)]
    expected = torch.cosine_similarity(ends[0], ends[1]) + torch.cosine_similarity(ends[1], ends[2])
    assert auxiliary(policy, LONG, text)["cohesion"].item() == pytest.approx(0.1 * expected.item())


def test_the_selective_gate_is_a_vector_a_word_depends_on_the_summary_and_at_one_is_the_baseline():
    gated, plain = built(model="selective"), built(model="selective", selective_gate=False)
    plain.model.load_state_dict(gated.model.state_dict(), strict=False)
    gate, before = gated.model.reader.gate, plain.encode([LONG]).memory
    values = gate(before.states, before.summary)
    assert len(values.unique()) == before.states.numel()
    assert not torch.allclose(values, gate(before.states, before.summary + 1))
    torch.testing.assert_close(forced_steps(gated, LONG)[1].states, before.states * values)  # still, after decoding
    torch.nn.init.constant_(gate.word.bias, 1e3)
    torch.testing.assert_close(*(forced_steps(policy, LONG)[0][-1].features for policy in (gated, plain)))


def test_facts_are_read_apart_and_a_gate_of_one_ignores_them():
    policy, edited = built(model="ftsum"), replace(LONG, columns={"facts": ["bird flew", "dog ran"]})

    def both():
        (first, before), (second, after) = (forced_steps(policy, example) for example in (LONG, edited))
        return before.facts[0], after.facts[0], torch.equal(first[-1].features, second[-1].features)

    before, after, is_ignored = both()
    assert (torch.equal(before[:2], after[:2]), torch.equal(before[2:], after[2:]), is_ignored) == (False, True, False)
    torch.nn.init.constant_(policy.model.decoder.fact_gate.bias, 1e3)
    assert both()[2]


def test_scores_that_stay_the_same_give_uniform_attention_from_the_second_step():
    scores, past, attention = torch.tensor([[3.0, 0.0, -1.0]]), None, []
    for _ in range(3):
        divided, past = intra_temporal_scores(scores, past)
        attention.append(divided.softmax(-1))
    torch.testing.assert_close(torch.cat(attention), torch.cat([scores.softmax(-1), torch.full((2, 3), 1 / 3)]))


def test_the_decoders_own_context_is_zero_at_first_and_then_its_earlier_state():
    first, second = forced_steps(built(model="paulus"), LONG)[0][:2]
    assert first.features[0, 16:32].count_nonzero() == 0
    torch.testing.assert_close(second.features[:, 16:32], first.hidden)


def test_a_lexical_weight_of_zero_is_dress_and_the_lexical_loss_trains_nothing_else():
    plain, silent, mixed = (
        built(model="dress"),
        *(built(model="dress", lexical=True, lexical_weight=w) for w in (0, 0.9)),
    )
    assert plain.generate(ROWS) == silent.generate(ROWS) != mixed.generate(ROWS)
    auxiliary(mixed, LONG)["lexical"].backward()
    assert {name.split(".")[0] for name, one in mixed.trainable().items() if one.grad is not None} == {"lexical"}


def test_scheduled_sampling_reads_the_models_own_tokens_at_a_rate_that_ramps():
    policy, read = built(model="seq2seq", scheduled_sampling=0.5, sampling_ramp=10), []
    embed, rows = policy.model.embed, [LONG] * 200
    policy.model.embed = lambda ids: (ids.shape == (200,) and read.append(ids)) or embed(ids)
    given = policy.targets([LONG], LONG.references).ids[0, 0, 1:-1, None]
    for number, share in ((4, 0.25), (30, 0.5)):
        read.clear()
        policy.supervised_loss(policy.encode(rows), policy.targets(rows, [LONG.references[0]] * 200), number)
        assert (torch.stack(read) != given).double().mean().item() == pytest.approx(share, abs=0.06)


def test_word_vectors_start_the_embeddings(tmp_path):
    (path := tmp_path / "words.vec").write_bytes(
        "\ufeff3 2\r\ncat 3 0 \r\ncat flap 9 9\r\ndog -6 0\r\nunseen 1 1\r\n".encode()
    )
    options = {"model": "seq2seq", "data": toy_rows(40), **SIZES, "word_vectors": path, "steps": 0, "eval_every": 0}
    with pytest.raises(rlnlg.UserError, match="line 2: 2 numbers, but embedding_size is 16"):
        rlnlg.train(**options, out=tmp_path / "wrong")
    rlnlg.train(**options | {"embedding_size": 2}, out=tmp_path / "run")
    policy = rlnlg.load(tmp_path / "run").policy
    cat, dog = flat([policy.model.embeddings[policy.vocabulary.encode(["cat", "dog"])]]).view(2, 2).tolist()
    assert (cat[0] > 0, cat[1], dog) == (True, 0, pytest.approx([-2 * cat[0], 0]))


@pytest.mark.slow(but=["subword"])
@pytest.mark.parametrize("vocabulary", ["word", "subword"])
def test_a_pretrained_models_embeddings_start_the_new_ones(vocabulary, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    theirs = model.get_input_embeddings().weight[tokenizer.encode("cat dog", add_special_tokens=False)]
    options = {"model": "seq2seq", "data": toy_rows(40), "vocabulary": vocabulary, "steps": 0, "eval_every": 0}
    for width in (theirs.shape[1], 4):
        rlnlg.train(**options, word_vectors=name, embedding_size=width, out=tmp_path / str(width))
    policy = rlnlg.load(tmp_path / str(theirs.shape[1])).policy
    ids = policy.vocabulary.encode(policy.vocabulary.split("cat dog"))
    assert policy.vocabulary.decode(ids) == "cat dog"
    assert torch.cosine_similarity(flat([policy.model.embeddings[ids]]), flat([theirs]), dim=0) > 0.9999


def test_a_dropped_word_is_as_if_the_vocabulary_lacked_it(monkeypatch):
    monkeypatch.setattr("rlnlg.models.parts.policy.COMMON_WORDS", 4)
    policy = built(model="pointer-generator", dropout_rate=0)
    policy.schedule = replace(policy.schedule, word_dropout=1)

    def loss(source, reference, dropout):
        rows = [Example("a", source)]
        return policy.supervised_loss(policy.encode(rows, dropout), policy.targets(rows, [reference]), 0)

    assert loss("cat dog", "dog ran", True) == loss("Zed Zoe", "Zoe ran", False) != loss("cat dog", "dog ran", False)


@pytest.mark.parametrize(("writes_unknown", "expected"), [(False, "Zed Zed"), (True, "<unk> <unk>")])
def test_the_word_attended_to_is_written_in_place_of_the_unknown_token(writes_unknown, expected):
    policy = built(model="seq2seq", writes_unknown=writes_unknown, max_output_tokens=2)
    policy.model.bias.data[UNKNOWN] = 30
    assert policy.generate([Example("a", "Zed")]) == [expected]


def test_label_smoothing_spreads_its_share_over_the_ordinary_tokens():
    policy = built(model="seq2seq")
    targets, (steps, memory) = policy.targets([LONG], LONG.references), forced_steps(policy, LONG)
    log_probs = torch.cat([policy.model.probabilities(step, memory.ids, 0) for step in steps]).log()[:, END:]
    expected = -0.8 * log_probs.gather(1, targets.ids[0, :, 1:].T - END).sum() - 0.2 * log_probs.mean(1).sum()
    torch.testing.assert_close(policy.encode([LONG]).supervised_losses(targets, 0, 0.2)["cross_entropy"], expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "pointer-generator", "attention": "none"}, "copying: it needs attention"),
        ({"model": "hierarchical", "encoder_agents": 2}, "not both"),
        ({"model": "seq2seq", "lora": 4}, "lora: 4 is not for"),
        ({"model": "seq2seq", "task": "extract"}, "task: extract is not for"),
        ({"copying": True}, "only a model built from parts"),
        ({"scheduled_sampling": 0.2}, "only a model built from parts"),
        ({"model": "ftsum", "data": [row | {"facts": 3} for row in toy_rows(30)]}, "are not a text"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(settings, message, options):
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.train(**options | settings)


def test_a_later_stage_keeps_the_parts_and_the_saved_config_repeats_a_run(options, tmp_path):
    comparison = rlnlg.run(**options | SIZES | {"model": "dca"}, steps=2)
    again = rlnlg.run(options["out"] / "config.yaml", out=tmp_path / "again")
    assert [one["metrics"] for one in again["systems"]] == [one["metrics"] for one in comparison["systems"]]
    later = options | {"model": options["out"], "out": tmp_path / "later", "steps": 1}
    with pytest.raises(rlnlg.UserError, match=r"copying: .* was built with True"):
        rlnlg.train(**later, copying=False)
    assert rlnlg.train(**later, cohesion_weight=0, scheduled_sampling=0.1)["step"] == 1
