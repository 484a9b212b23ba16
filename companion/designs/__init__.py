"""How a sample was drawn, and the one way from a request to a table (chapter 9).

`design` is what users make. `strata` reads its strata and clusters into a `variance` plan, and
`replicates` reads replicate weights. `tables` holds what users call, and `grids` sorts the people
into cells. A statistic (`ratios`, `quantiles`, `regression`) is an estimate and each person's
influence on it, which the design's `estimator` turns into a variance. The answer is a set of
`cells`, which form their own intervals. Labels go on last. A `custom` statistic has no
influence, and gets its variance from replicates.
"""
