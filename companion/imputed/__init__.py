"""Carry imputed data through a design.

`design` asks each of the `completed` data sets the same question, and `pooling` combines the
answers. `congeniality` refuses those that the imputations would bias.
"""
