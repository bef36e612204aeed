# NLPO (Ramamurthy et al., 2023): PPO within the likeliest tokens of a delayed copy of the policy.
agent: nlpo
epochs: 4
kl_target: 0.2
