import re

import numpy as np
from scipy import stats

from tests.report.figures.drawn import (
    LANGUAGES,
    analyzed,
    answers,
    assert_legible,
    columns,
    draw,
    footnote,
    graded,
    mesh,
    rows,
)


def test_scenes_that_tie_in_their_worst_phase_go_by_their_mean():
    cube = answers(1, LANGUAGES)
    cube = cube.assign_coords(scene=[f"q{scene}" for scene in cube.scene.values])
    cube[0, 0, -1] = 0
    ax = draw("scene_map", cube)
    assert next(iter(rows(ax))) == str(cube.scene.values[-1])
    assert (np.diff(mesh(ax).sum(axis=1)) >= 0).all()


def test_scene_map_is_each_cells_jedi_with_the_worst_scene_first(records):
    incomplete = records.drop(records.index[records.scene == "scene-007"][0])
    results = analyzed(incomplete, floor=0.7)
    ax = draw("scene_map", results, model="model-01")
    cube = results["cube"]["value"].sel(
        model="model-01",
        scene=list(rows(ax)),
        phase=[label.get_text() for label in ax.get_xticklabels()],
    )[0]
    desirability = ((cube - cube.worst) / (cube.best - cube.worst)).clip(0.7, 1)
    assert desirability.min() == 0.7
    np.testing.assert_allclose(mesh(ax).filled(np.nan), stats.gmean(desirability, axis=-1))
    assert cube.phase.values.tolist() == ["clutter", "interaction", "clean"]
    assert (np.diff(mesh(ax).min(axis=1)) >= 0).all()
    assert len(rows(ax)) == 20 and mesh(ax).mask.sum() == 1


def test_scene_map_of_a_metric_survives_a_diverged_value(results):
    cube = results["cube"]["value"].sel(model="model-01").copy()
    cube.loc[{"scene": "scene-004", "phase": "clean", "metric": "rmse"}] = 1e24
    ax = draw("scene_map", cube.chunk(scene=7), metric="rmse", top=5)
    assert next(iter(rows(ax))) == "scene-004" and "5 of 20" in footnote(ax)
    assert ax.collections[0].norm.vmax < 2 and ax.collections[0].colorbar.extend == "max"


def test_the_weakest_numeric_scenes_are_in_numeric_order():
    cube = graded(1, ["10", "2", "1"], phases=["2", "10", "1"])
    ax = draw("scene_map", cube, top=12)
    weakest = cube.squeeze().min("phase").to_series().nsmallest(12).index
    assert list(rows(ax)) == sorted(weakest, key=int) and columns(ax) == ["1", "2", "10"]
    expected = cube.squeeze().sel(scene=list(rows(ax)), phase=columns(ax))
    np.testing.assert_array_equal(mesh(ax), expected)


def test_prompts_are_shortened_and_told_apart():
    cube = graded(1, ["a", "b"])
    prompts = [f"{'Answer briefly. ' * 40}What is {n} + 1?{' Think first.' * 9}" for n in range(30)]
    ax = draw("scene_map", cube.assign_coords(scene=prompts))
    assert {int(re.search(r"is (\d+) ", label)[1]) for label in rows(ax)} == set(range(30))
    assert_legible(ax)
