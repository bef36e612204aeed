# MIXER (Ranzato et al., 2016): cross-entropy on the reference's first tokens, and REINFORCE on the rest.
# The number of reference tokens falls as training goes on.
model: seq2seq
vocabulary_size: 30000
embedding_size: 256
hidden_size: 256
agent: mixer
reward: rouge2
samples: 1
reward_spread: 0
keep: none
kl: 0
mixer_tokens: 22
mixer_shift: 3
mixer_every: 25000
mle: {steps: 125000, batch_size: 32, lr: 1e-3, clip: 10, eval_every: 5000}
rl: {steps: 225000, batch_size: 32, lr: 1e-4, clip: 10, eval_every: 5000}
