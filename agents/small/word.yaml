# Shrinks agents/word.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 64
decoder_size: 128
layers: 1
decoder_layers: 1
dropout_rate: 0.1
beams: 4
eval_rows: 200
mle: {steps: 900, batch_size: 32, lr: 6e-3, schedule: cosine, decay_steps: 900, eval_every: 450}
rl: {steps: 200, batch_size: 16, lr: 5e-4, eval_every: 50}
