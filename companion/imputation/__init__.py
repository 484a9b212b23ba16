"""Part I: imputation across many surveys, and pooling.

Input     `impute` checks the options, and reads the `items` and the rest into a `study`.
Model     `encoding` puts each item on one of the `scales`, and refuses the `faults` that it finds.
Arrays    `fitting` runs the `gibbs` sampler until it has converged.
Results   `results` holds the imputations, and offers `summaries`, `hiding` and `plots`.
Pooling   `pooling` applies Rubin's rules, once `aligning` has matched the labels.
"""
