import numpy as np, os
from companion._core.arrays import indicators


def order(terms, survey, categories):
    counts = np.bincount(categories)
    shares = counts / counts.sum()
    members = indicators(categories, len(counts)).T
    x = terms - terms.mean(axis=0)
    sums = members @ x
    gram = (x.T @ x).astype(float)
    between = sums @ np.linalg.solve(gram + np.diag(1e-3 * np.diag(gram) + 1e-3), sums.T)
    table = (members @ indicators(survey, survey.max() + 1)).toarray()
    sizes = table.sum(axis=0)
    table -= np.outer(shares, sizes)
    between += table / np.maximum(sizes, 1) @ table.T
    root = np.sqrt(counts)
    scores = np.linalg.eigh(between / np.outer(root, root))[1][:, -1] / root
    return np.argsort(scores * np.sign(scores[0] or 1))


def tree(counts):
    edges = np.append(0, counts.cumsum())
    spans, nodes = [(0, len(counts))], []
    for low, high in spans:
        if high - low > 1:
            cut = low + 1 + abs(edges[low + 1 : high] - (edges[low] + edges[high]) / 2).argmin()
            nodes.append((low, cut, high))
            spans += [(low, cut), (cut, high)]
    return np.array(nodes)
