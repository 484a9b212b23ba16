"""The default model of chapter 5: each item in turn is regressed on all the others.

The `sampler` sweeps over the items. Answers become predictors in `terms`, and `conditionals` draws
one item given the rest, from its `regressions`. Their algebra is in `multilevel`, and their priors
are learnt in `variances`. A last pass takes each random number from one of the recipient's
`neighbours`, who carry whatever the regression has missed. The book's appendix on the default
imputation model gives every prior and rule.
"""
