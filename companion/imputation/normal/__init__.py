"""BDA3's hierarchical normal model, for amounts (chapters 2 and 3).

`fit` goes between a study and arrays. `model` holds the prior, the data and the parameters,
draws people's blanks and adds up their values. `sampler` draws the parameters from those sums.
"""
