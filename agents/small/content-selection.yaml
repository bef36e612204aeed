# Shrinks agents/content-selection.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 64
decoder_size: 128
dropout_rate: 0.1
copying: true
max_source_tokens: 100
max_output_tokens: 60
samples: 4
mixer_tokens: 12
mixer_every: 15
beams: 1
eval_rows: 300
mle: {steps: 900, batch_size: 32, lr: 6e-3, schedule: cosine, decay_steps: 900, eval_every: 450}
rl: {steps: 60, batch_size: 16, lr: 3e-4, eval_every: 20, select: bleu}
