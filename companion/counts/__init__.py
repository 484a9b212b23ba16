"""Part II: tables of counts in which some answers are unknown.

Input     `fit` reads a frame as a `table`, which also reads the events that users ask about.
Arrays    `reports` shares partial answers among cells, and `kernels` has EM and the samplers.
Results   `result` is the fit, which leads to `posterior`, `sensitivity` and `nonignorable`.
"""
