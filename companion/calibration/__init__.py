"""Weights that meet known and modelled totals, and tables that carry the model's uncertainty.

`calibrate` reads `margins` and `draws`, stacks them as `constraints`, and meets them by
`reweighting` (chapter 11). The result is a `design`. With known totals alone, its `estimator` takes
a variance from residuals. With draws it is `modelled`: the `posterior` adds its variance, `domains`
supplies what a small sample cannot, and `cells` get FAB limits (chapter 14). `tiers` holds the
intervals and diagnostics of Tam's method (chapter 12).
"""
