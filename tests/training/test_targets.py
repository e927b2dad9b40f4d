import pytest

from porag_training.targets import Targets

# Of length 5, 5, 13 and 5, so that a dot product would be far from a cosine.
VECTORS = {"Oslo": [3, 4], "Bergen": [4, 3], "Oslo city": [5, 12], "Lima": [-3, -4]}


def quality(replies, answers, scale=1):
    targets = Targets(lambda texts: [[scale * number for number in VECTORS[text]] for text in texts])
    return targets(replies, answers, [])[:, 1].tolist()


@pytest.mark.parametrize("scale", [1, 0.01, 100])
def test_quality_takes_a_cosine_from_an_embedder_that_does_not_normalise(scale):
    """It is the mean of that cosine, exact match and F1. A negative cosine counts as 0."""
    expected = {"Oslo": 1, "Bergen": 24 / 25 / 3, "Oslo city": (63 / 65 + 2 / 3) / 3, "Lima": 0, " ": 0}
    assert quality(list(expected), ["Oslo"], scale) == pytest.approx(list(expected.values()), abs=1e-6)


def test_the_nearest_of_several_answers_counts():
    assert quality(["Bergen"], ["Lima", "Oslo"]) == pytest.approx([24 / 25 / 3])
