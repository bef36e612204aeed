# DRESS-LS (Zhang and Lapata, 2017): DRESS, mixed with a lexical simplification model when decoding.
# Copying replaces the paper's anonymised entities.
model: dress
copying: true
lexical: true
lexical_weight: 0.1
vocabulary_size: 30000
embedding_size: 300
hidden_size: 256
dropout_rate: 0.2
agent: mixer
reward: dress
samples: 1
reward_spread: 0
keep: none
kl: 0
mixer_tokens: 24
mixer_shift: 3
mixer_every: 18000
mle: {steps: 100000, batch_size: 32, lr: 1e-3, eval_every: 5000}
rl: {steps: 160000, batch_size: 32, lr: 1e-4, eval_every: 5000, select: sari}
