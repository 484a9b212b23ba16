import matplotlib.pyplot as plt
import pandas as pd
import pytest

import companion as cp


def test_every_state_has_one_tile_that_shows_its_own_value():
    states = cp.datasets.tax_units()["state"].cat.categories
    values = pd.Series(range(len(states)), states, float).mask(states == "MS")
    texts = [text.get_text() for text in cp.datasets.plot_states(values[::-1]).texts]
    plt.close()
    shown = dict(zip(texts[::2], texts[1::2], strict=True))
    assert shown == values.map("{:.0f}".format).replace("nan", "").to_dict()


def test_a_label_that_is_no_postal_code_is_named():
    with pytest.raises(ValueError, match="'Texas'"):
        cp.datasets.plot_states(pd.Series({"Texas": 1.0}))
