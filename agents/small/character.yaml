# Shrinks agents/character.yaml for two CPU cores. Give this file after that one.
vocabulary_size: 4000
embedding_size: 64
hidden_size: 64
decoder_size: 128
layers: 1
decoder_layers: 1
dropout_rate: 0.1
beams: 4
eval_rows: 100
mle: {steps: 2400, batch_size: 24, lr: 6e-3, schedule: cosine, decay_steps: 2400, eval_every: 1200}
