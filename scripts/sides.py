"""What the benchmark times beside an RL step: each piece of work as rlnlg does it, and as a peer does.

A function here sets the work up, and returns a function that does it once and gives how much it did.
Run as a script, it is a peer's whole command: `sides.py FUNCTION SETTINGS.json`.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

Work = Callable[[], float]
Settings = dict[str, Any]
ROUGE = ["rouge1", "rouge2", "rougeLsum"]


def _in_turn(settings: Settings, work: Callable[[list[dict[str, Any]]], Any]) -> Work:
    """Gives the work new rows each time, so that no cache helps. The first call, which warms up, may have fewer."""
    size, calls = settings["rows_a_call"], count()

    def call() -> float:
        start = next(calls) * size
        rows = settings["rows"][start : start + (size if start else settings.get("first_rows", size))]
        work(rows)
        return len(rows)

    return call


def our_decoding(settings: Settings) -> Work:
    import rlnlg

    generator = rlnlg.load(settings["model"], **settings["options"])
    return _in_turn(settings, lambda rows: generator([row["source"] for row in rows]))


def _prompted(settings: Settings, rows: Sequence[dict[str, Any]]) -> list[str]:
    return [settings["options"]["prompt"] + row["source"] for row in rows]


def ctranslate2_decoding(settings: Settings) -> Work:
    import ctranslate2
    from transformers import AutoTokenizer

    converted = Path(settings["scratch"], "ct2", settings["model"].replace("/", "-"))
    if not converted.exists():
        ctranslate2.converters.TransformersConverter(settings["model"]).convert(str(converted))
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    translator = ctranslate2.Translator(str(converted), compute_type="float32", intra_threads=threads)
    tokenizer = AutoTokenizer.from_pretrained(settings["model"])
    search = {"beam_size": settings["options"].get("beams", 1), "max_decoding_length": 128, "max_batch_size": 32}

    def decode(rows: list[dict[str, Any]]) -> list[str]:
        ids = tokenizer(_prompted(settings, rows), truncation=True, max_length=512).input_ids
        results = translator.translate_batch(list(map(tokenizer.convert_ids_to_tokens, ids)), **search)
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    return _in_turn(settings, decode)


def transformers_decoding(settings: Settings) -> Work:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer = (kind.from_pretrained(settings["model"]) for kind in (AutoModelForSeq2SeqLM, AutoTokenizer))

    def decode(rows: list[dict[str, Any]]) -> list[str]:
        batch = tokenizer(_prompted(settings, rows), truncation=True, max_length=512, padding=True, return_tensors="pt")
        ids = model.generate(**batch, num_beams=settings["options"].get("beams", 1), max_new_tokens=128)
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    return _in_turn(settings, decode)


def plain_mle(settings: Settings) -> Work:
    """transformers' own loss on a padded batch, with dropout, then fused AdamW."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer = (kind.from_pretrained(settings["model"]) for kind in (AutoModelForSeq2SeqLM, AutoTokenizer))
    optimiser = torch.optim.AdamW(model.train().parameters(), 1e-6, fused=True)

    def step(rows: list[dict[str, Any]]) -> None:
        padded = {"truncation": True, "padding": True, "return_tensors": "pt"}
        batch = tokenizer(_prompted(settings, rows), max_length=512, **padded)
        targets = tokenizer([row["references"][0] for row in rows], max_length=128, **padded)
        with torch.autocast("cpu", torch.bfloat16, enabled=settings["precision"] == "bf16"):
            loss = model(**batch, labels=targets.input_ids.masked_fill(targets.attention_mask == 0, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    return _in_turn(settings, step)


def our_mle(settings: Settings) -> Work:
    from steps import RlnlgStep

    rows = [{**row, "references": row["references"][:1]} for row in settings["rows"]]
    given = {key: settings[key] for key in ("model", "precision")} | settings["options"]
    step = RlnlgStep(given | {"data": rows, "batch_size": settings["rows_a_call"], "order": "file"}, False, "mle")
    return _in_turn(settings, lambda _: step())


def our_scoring(settings: Settings) -> Work:
    import rlnlg

    metrics = settings["metrics"]
    return _in_turn(settings, lambda rows: rlnlg.evaluate([row["output"] for row in rows], rows, metrics=metrics))


def library_scoring(settings: Settings) -> Work:
    """ROUGE by rouge-score and BLEU by sacreBLEU. With two systems, also sacreBLEU's paired bootstrap of BLEU."""
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu import BLEU
    from sacrebleu.significance import PairedTest

    scorer, columns = RougeScorer(ROUGE, use_stemmer=True), settings.get("systems", ["output"])

    def score(rows: list[dict[str, Any]]) -> None:
        systems = [(column, [row[column] for row in rows]) for column in columns]
        references = [row["references"][0] for row in rows]
        for _, outputs in systems:
            list(map(scorer.score, references, outputs, strict=True))
        if len(systems) == 1:
            BLEU().corpus_score(systems[0][1], [references])
        else:
            PairedTest(systems, {"bleu": BLEU()}, [references], test_type="bs", n_jobs=1)()

    return _in_turn(settings, score)


def our_network(settings: Settings) -> Work:
    """One of the judges' networks, on pairs of a source and its reference."""
    from rlnlg.rewards.judges import grammar, networks

    verdict = networks.NETWORKS["verdict"]
    if settings["network"] == "inference":
        return _in_turn(settings, lambda rows: networks.inference_model(verdict.inference).log_odds(_pairs(rows)))
    if settings["network"] == "encoder":
        matcher = networks.token_matcher(verdict.encoder, verdict.layer)
        return _in_turn(settings, lambda rows: list(matcher.best_matches(_pairs(rows))))
    cloze = networks.cloze_model(verdict.grammar)

    def read(rows: list[dict[str, Any]]) -> None:
        ids = cloze.encode([reference for _, reference in _pairs(rows)])["input_ids"]
        cloze.shortfalls(ids, [range(1, len(row) - 1) for row in ids], grammar.STRIDE)

    return _in_turn(settings, read)


def plain_network(settings: Settings) -> Work:
    """The same network's passes through transformers in fp32, in padded batches of 32."""
    import torch
    import transformers

    from rlnlg.rewards.judges.grammar import STRIDE
    from rlnlg.rewards.judges.networks import NETWORKS

    kind, verdict = settings["network"], NETWORKS["verdict"]
    loader = {
        "inference": "AutoModelForSequenceClassification",
        "encoder": "AutoModel",
        "cloze": "AutoModelForMaskedLM",
    }
    layers = {"num_hidden_layers": verdict.layer} if kind == "encoder" else {}
    name = verdict.grammar if kind == "cloze" else getattr(verdict, kind)
    model = getattr(transformers, loader[kind]).from_pretrained(name, dtype=torch.float32, **layers)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def read(rows: list[dict[str, Any]]) -> None:
        sources, references = map(list, zip(*_pairs(rows), strict=True))
        texts = {"inference": _pairs(rows), "encoder": sources + references, "cloze": references * STRIDE}[kind]
        for start in range(0, len(texts), 32):
            model(**tokenizer(texts[start : start + 32], padding=True, return_tensors="pt"))

    return _in_turn(settings, read)


def _pairs(rows: Sequence[dict[str, Any]]) -> list[tuple[str, str]]:
    return [(row["source"], row["references"][0]) for row in rows]


def command(settings: Settings) -> Work:
    """A whole command from a new process, in an empty folder and with an empty cache. `code` is where rlnlg is."""

    def run() -> float:
        with tempfile.TemporaryDirectory() as folder:
            code = filter(None, [settings.get("code"), os.environ.get("PYTHONPATH")])
            environment = os.environ | {"RLNLG_CACHE": f"{folder}/cache", "PYTHONPATH": os.pathsep.join(code)}
            finished = subprocess.run(
                [sys.executable, *map(str, settings["arguments"])], cwd=folder, env=environment, capture_output=True
            )
            if finished.returncode:
                raise RuntimeError(finished.stderr.decode()[-2000:])
        return 1

    return run


if __name__ == "__main__":
    globals()[sys.argv[1]](json.loads(Path(sys.argv[2]).read_bytes()))()
