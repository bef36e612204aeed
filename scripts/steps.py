"""One RL step, three ways: as rlnlg takes it, as TRL does, and as a plain loop over `generate` does."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from queue import Queue
from threading import Thread
from typing import Any
from unittest.mock import patch

import torch

Reward = Callable[[Sequence[str], Sequence[Any]], Sequence[float]]


def workload(**settings: Any) -> dict[str, Any]:
    """RLOO with 8 samples and no KL, on rows in file order, at a rate too low to change what is sampled."""
    fixed = {"agent": "rloo", "samples": 8, "reward": "rouge", "kl": 0, "order": "file", "lr": 1e-6, "eval_every": 0}
    return {"batch_tokens": 0, "max_source_tokens": 512, "min_output_tokens": 0, **fixed, **settings}


def now() -> float:

    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def rouge_score_reward(outputs: Sequence[str], rows: Sequence[Any]) -> list[float]:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeLsum"], use_stemmer=True)
    scores = [scorer.score_multi(row.references, output) for output, row in zip(outputs, rows, strict=True)]
    return [sum(score.fmeasure for score in three.values()) / 3 for three in scores]


class RlnlgStep:
    """The trainer's own step, with a clock around each of its phases."""

    def __init__(self, settings: dict[str, Any], is_profiled: bool = True, stage: str = "rl") -> None:
        from rlnlg.runtime.hardware import fastest_precision
        from rlnlg.storage import Folder
        from rlnlg.training.loop import Trainer
        from rlnlg.training.preparation import prepare

        self.is_profiled = is_profiled
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        rows = settings["data"]
        experiment = prepare([{**settings, "validation": rows[:1], "test": rows[:1]}], [stage])[0]
        if experiment.config.precision == "auto":
            experiment = experiment.with_settings(precision=fastest_precision())
        self.trainer = Trainer(experiment, Folder(self.folder.name))
        self.phases: Counter[str] = Counter()

    def __call__(self) -> int:

        from rlnlg.agents import policy_gradient

        self.phases.clear()
        if not self.is_profiled:  # on a GPU, each clock makes the host wait
            return int(self.trainer.train_step()["tokens"])
        policy = self.trainer.policy
        with (
            self._clocked(policy, "encode", "encode"),
            self._clocked(policy, "sample", "sample"),
            self._clocked(policy_gradient, "roll_out", "reward and guard"),
            self._clocked(policy, "score", "score"),
            self._clocked(torch.autograd, "backward", "backward"),
            self._clocked(self.trainer.optimiser, "update", "optimiser"),
        ):
            return int(self.trainer.train_step()["tokens"])

    def _clocked(self, owner: Any, name: str, phase: str) -> Any:
        function = getattr(owner, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            started = now()
            result = function(*arguments, **options)
            self.phases[phase] += now() - started
            return result

        return patch.object(owner, name, timed)


class TrlStep:
    """One step of TRL's GRPOTrainer, as fast as its options allow without vLLM: no KL term, no recomputation."""

    def __init__(self, settings: dict[str, Any], reward: Reward) -> None:
        self.settings, self.reward = settings, reward
        self.phases: Counter[str] = Counter()
        self.requests: Queue[None] = Queue()
        self.results: Queue[int | BaseException] = Queue()
        Thread(target=self._serve, daemon=True).start()
        self._result()  # the trainer is built, and waits before its first step

    def __call__(self) -> int:
        self.requests.put(None)
        return self._result()

    def _result(self) -> int:
        if isinstance(result := self.results.get(), BaseException):
            raise result
        return result

    def _serve(self) -> None:
        try:
            with tempfile.TemporaryDirectory() as folder:
                self._train(folder)
        except BaseException as error:
            self.results.put(error)

    def _train(self, folder: str) -> None:
        from datasets import Dataset
        from peft import LoraConfig
        from transformers import PrinterCallback, TrainerCallback
        from trl import GRPOConfig, GRPOTrainer

        settings, rows, tokens = self.settings, self.settings["data"], [0]

        def reward(completions: Any, completion_ids: Any, number: list[int], **_: Any) -> Sequence[float]:
            tokens.append(sum(map(len, completion_ids)))
            return self.reward([chat[0]["content"] for chat in completions], [rows[index] for index in number])

        def wait(*_: Any, **__: Any) -> None:
            self.results.put(tokens[-1])
            self.requests.get()

        pause = TrainerCallback()
        pause.on_train_begin = pause.on_step_end = wait
        prompts = [[{"role": "user", "content": settings["prompt"] + row.source}] for row in rows]
        config = GRPOConfig(
            output_dir=folder,
            max_steps=len(rows),
            per_device_train_batch_size=settings["batch_size"] * settings["samples"],
            num_generations=settings["samples"],
            max_completion_length=settings["max_output_tokens"],
            learning_rate=settings["lr"],
            beta=0.0,
            shuffle_dataset=False,
            gradient_checkpointing=False,
            bf16=settings["precision"] == "bf16",
            use_cpu=not torch.cuda.is_available(),
            model_init_kwargs={"dtype": "float32"},
            report_to="none",
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            settings["model"],
            reward_funcs=reward,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": prompts, "number": range(len(rows))}),
            peft_config=LoraConfig(r=settings["lora"], target_modules="all-linear") if settings["lora"] else None,
            callbacks=[pause],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


class PlainStep:
    """transformers' `generate`, a reward, one teacher-forced pass over every sample and its source, then AdamW."""

    def __init__(self, settings: dict[str, Any], reward: Reward) -> None:
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

        torch.manual_seed(0)
        self.settings, self.reward, self.done = settings, reward, 0
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.is_causal = not AutoConfig.from_pretrained(settings["model"]).is_encoder_decoder
        side, kind = ("left", AutoModelForCausalLM) if self.is_causal else ("right", AutoModelForSeq2SeqLM)
        self.tokenizer = AutoTokenizer.from_pretrained(settings["model"], padding_side=side)
        self.model = kind.from_pretrained(settings["model"], dtype=torch.float32).to(self.device).eval()
        self.optimiser = torch.optim.AdamW(self.model.parameters(), settings["lr"])
        self.phases: Counter[str] = Counter()

    def __call__(self) -> int:

        from rlnlg.agents.algorithms import leave_one_out

        settings, samples = self.settings, self.settings["samples"]
        rows = settings["data"][self.done : self.done + settings["batch_size"]]
        self.done += len(rows)
        texts = [settings["prompt"] + row.source for row in rows]
        limit = {"truncation": True, "max_length": settings["max_source_tokens"]}
        sources = self.tokenizer(texts, padding=True, return_tensors="pt", **limit).to(self.device)
        lengths = {"min_new_tokens": settings["min_output_tokens"], "max_new_tokens": settings["max_output_tokens"]}
        with torch.autocast(self.device, torch.bfloat16, enabled=settings["precision"] == "bf16"):
            ids = self.model.generate(**sources, do_sample=True, top_k=0, num_return_sequences=samples, **lengths)
            repeated = {key: value.repeat_interleave(samples, dim=0) for key, value in sources.items()}
            written = ids[:, sources.input_ids.shape[1] if self.is_causal else 1 :]
            inputs = {**repeated, "decoder_input_ids": ids[:, :-1]}
            if self.is_causal:
                mask = torch.cat([repeated["attention_mask"], torch.ones_like(written[:, 1:])], dim=1)
                inputs = {"input_ids": ids[:, :-1], "attention_mask": mask, "logits_to_keep": written.shape[1]}
            logits = self.model(**inputs, use_cache=False).logits
        ends = (written == self.tokenizer.eos_token_id).int()
        live = ends.cumsum(dim=1) == ends
        outputs = self.tokenizer.batch_decode(written, skip_special_tokens=True)
        rewards = torch.tensor(self.reward(outputs, [row for row in rows for _ in range(samples)]), dtype=torch.float32)
        advantages = leave_one_out(rewards.view(-1, samples)).view(-1, 1).to(self.device)
        surprisal = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), written.flatten(), reduction="none")
        (surprisal.view_as(written) * advantages)[live].mean().backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return int(live.sum())
