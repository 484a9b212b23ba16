"""Weights that meet known and modelled totals, and tables that carry the model's uncertainty.

`calibrate` reads `margins` and `draws`, stacks them as `constraints`, checks their `order`, and
meets them by `reweighting`. `domains`, `remainders` and `ridge` supply what a domain's sample
cannot. The result is a `design`, whose `estimator` weights any statistic, and whose `propagation`
gives its variance. `tiers` holds the intervals and diagnostics of Tam's method.
"""
