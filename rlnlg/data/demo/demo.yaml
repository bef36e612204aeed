# What `rlnlg demo` runs. The 400 sentences beside this file, and their four simplifications each, are model-written.
# To be quick, it has short stages, no control and greedy decoding.
task: simplify
model: google/flan-t5-small
max_output_tokens: 48
warmup: 3
control: off
tune_decoding: off
schedule: constant
samples: 6
temperature: 0.7
kl: 0
mle: {steps: 8, batch_size: 16, lr: 3e-4, eval_every: 8}
rl: {steps: 24, batch_size: 8, lr: 2e-4, momentum: 0.3, average: on, order: random, eval_every: 12}
