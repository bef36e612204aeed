# Content selection (Perez-Beltrachini and Lapata, 2018): MLE also predicts which words the record supports,
# and RL rewards those words.
model: content-selection
alignment_weight: 0.11
vocabulary_size: 50000
embedding_size: 200
hidden_size: 100
agent: mixer
reward: aligned_precision
samples: 1
reward_spread: 0
keep: none
kl: 0
mixer_tokens: 48
mixer_shift: 3
mixer_every: 5000
mle: {steps: 100000, batch_size: 32, lr: 1e-3, eval_every: 5000}
rl: {steps: 50000, batch_size: 32, lr: 1e-5, eval_every: 2500}
