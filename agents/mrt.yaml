# Minimum risk training (Shen et al., 2016), over each source's distinct samples.
agent: mrt
mrt_alpha: 0.005
