"""Part III: designs, allocation, area models, calibration and published tables.

Planning      `allocation` sizes a sample, by `bethel`, and `sampling` draws it.
Designs       `design` reads it, and `variance` holds its sampling variances.
Small areas   `areas` fits the `area_models`.
Calibration   `calibration` reads `constraints`, meets them by `reweighting`, and carries the draws
              into cells by `tiers`.
Tables        `tables` takes a request. `reading` turns it and its `expressions` into `questions`
              and `grids`, `estimators` give their `estimands`, and `tabulation` labels the answers
              and adds `cell_intervals`.
Publishing    `publishing` applies the rules of `reliability`, and writes `exports`.
"""
