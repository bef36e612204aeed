# Shrinks agents/mixer.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 64
decoder_size: 128
dropout_rate: 0.1
copying: true  # without it samples hold <unk>, and RL learns to leave names out
beams: 4
reward: bleu
samples: 4
temperature: 0.7
mixer_tokens: 18
mixer_every: 15
eval_rows: 500
mle: {steps: 1500, batch_size: 32, lr: 6e-3, schedule: cosine, decay_steps: 1500, eval_every: 750}
rl:
  guard: false  # so small a model often repeats a phrase, and under the guard it learns to stop early
  steps: 1200
  batch_size: 16
  lr: 5e-4
  schedule: cosine
  decay_steps: 1200
  eval_every: 300
