"""Part I: imputation across many surveys, and pooling.

Input     `impute` checks the options, and reads the `items`, `skips` and the rest into a `study`.
Models    `fitting` refuses what cannot be fitted, and runs the `chained` or `normal` model.
Results   `results` holds the imputations, and offers `diagnostics` and `plots`.
Pooling   `pooling` matches the labels of an analysis of your own, and applies Rubin's rules.
"""
