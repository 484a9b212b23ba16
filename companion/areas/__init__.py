"""Small-area models (chapter 10).

`fay_herriot` is the simplest model, whole: start there. `fit` runs the others from a sample. It has
`layout` find the areas and their covariates, and `direct` estimate each from its own people. Then
`normal` or `binomial` samples the posterior, and `results` labels and summarises the draws.
"""
