# What `rlnlg demo` runs. The 400 sentences beside this file, and their four simplifications each, are model-written.
# To be quick, it has short stages, no control and greedy decoding.
task: simplify
model: google/flan-t5-small
reward: 0.9*sari + 0.1*bleu  # on SARI alone, so short a run learns to drop whole clauses
select: sari
max_output_tokens: 48
warmup: 3
control: off
tune_decoding: off
schedule: constant
mle: {steps: 8, batch_size: 16, lr: 3e-4, eval_every: 8}
rl: {steps: 30, batch_size: 8, samples: 6, lr: 1.5e-4, order: random, eval_every: 10}
