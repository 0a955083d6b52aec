"""Draw docs/images/method.png: the boundary around generated fruit, and how it follows a drift."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray

from stream_occ import IncrementalSVDD

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "method.png"
OUTLIERS = {
    "plum": (4.6, 62),
    "banana": (3.9, 135),
    "grapefruit": (10.6, 300),
    "hollow apple": (8.8, 110),
}
DRIFT = np.array([1.5, 75.0])  # centimeters and grams, over a season
GRID_WIDTHS, GRID_WEIGHTS = np.meshgrid(np.linspace(2.4, 12, 300), np.linspace(30, 370, 300))


def make_fruit(rng: np.random.Generator, row_count: int) -> NDArray[np.float64]:
    """Draw the widths and weights of `row_count` apples and pears from `rng`."""
    is_pear, size = rng.random(row_count) < 0.45, rng.normal(size=row_count)
    width = np.where(is_pear, 6.0, 7.7) + 0.33 * size
    weight = np.where(is_pear, 185, 170) + 17 * size + rng.normal(0, 7, row_count)
    return np.c_[width, weight]


def draw_boundary(axes: plt.Axes, model: IncrementalSVDD, color: str, label: str) -> None:
    """Draw the zero contour of `model`'s score on `axes`, in `color`, with the legend `label`."""
    scores = model.score_many(np.c_[GRID_WIDTHS.ravel(), GRID_WEIGHTS.ravel()]).reshape(
        GRID_WIDTHS.shape
    )
    axes.contour(GRID_WIDTHS, GRID_WEIGHTS, scores, [0], colors=color, linewidths=2)
    axes.plot([], [], color=color, linewidth=2, label=label)


def main() -> None:
    """Draw both panels, and save them to OUTPUT_PATH."""
    rng, model = np.random.default_rng(3), IncrementalSVDD(half_life=1000)
    figure, (stationary_axes, drift_axes) = plt.subplots(
        1, 2, figsize=(10, 4.2), sharey=True, layout="tight"
    )
    samples = make_fruit(rng, 6000)
    model.learn_many(samples)
    stationary_axes.scatter(*samples[-700:].T, s=5, color="#9db7a0", label="apples and pears")
    stationary_axes.scatter(
        *model.spheres[0].center.support_vectors.T, s=9, c="k", label="support vectors"
    )
    draw_boundary(stationary_axes, model, "#1f5fa8", "boundary")
    for name, (width, weight) in OUTLIERS.items():
        stationary_axes.scatter(width, weight, marker="x", color="#c0392b")
        label = f"{name} ({model.score_one({0: width, 1: weight}):+.1f})"
        stationary_axes.annotate(label, (width, weight + 9), ha="center", color="#c0392b")
    stationary_axes.set(title="One class; anything else scores above 0", ylabel="weight (g)")

    draw_boundary(drift_axes, model, "#b5cde8", "at the start")
    drifting_samples = make_fruit(rng, 30_000) + np.linspace(0, 1, 30_000)[:, None] * DRIFT
    for half, color, label in zip(
        np.split(drifting_samples, 2),
        ["#6f9fd0", "#1f5fa8"],
        ["mid-season", "at the end"],
        strict=True,
    ):
        model.learn_many(half)
        draw_boundary(drift_axes, model, color, label)
    drift_axes.scatter(*drifting_samples[-700:].T, s=5, color="#9db7a0", label="the latest fruit")
    drift_axes.set(title="As the fruit grows, the boundary follows")
    for axes in (stationary_axes, drift_axes):
        axes.set(xlabel="width (cm)")
        axes.legend(loc="upper left", frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(OUTPUT_PATH, dpi=100)


if __name__ == "__main__":
    main()
