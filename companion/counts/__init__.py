"""Part II: tables of counts in which some answers are unknown.

Input     `fit` checks the options, `table` and `refuse` the data, and `events` the questions asked.
Arrays    `reports` holds the counts for `em`, `sampling`, `sparsity`, `loglinear` and `model_free`.
Results   `result` is the fit, which leads to `posterior`, `sensitivity` and `nonignorable`.
"""
