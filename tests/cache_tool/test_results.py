import json
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import cache_tool
import followup
from cache_tool.results.drawings import Drawing, drawing, load_drawings, save_drawings
from cache_tool.results.result import Exhibit
from cache_tool.results.stored import plot_stored

ROWS = [{"name": "$a^$", "value": 0.25}, {"name": "b", "value": 0.75}]
DRAWN = []


@drawing
def lines(canvas, rows, panels=1):
    DRAWN.append(panels)
    for axes in canvas.panels(1, panels, 3, 2, sharey=True).flat:
        axes.plot([row["value"] for row in rows], label=rows[0]["name"])
        axes.set_title(rows[0]["name"])
    canvas.legend()
    canvas.title("Whole")


@pytest.fixture
def result():
    exhibits = [
        Exhibit("words", "No figure.", ROWS, None),
        Exhibit("single", "One panel.", ROWS, lines(ROWS)),
        Exhibit("pair", "Two panels.", ROWS, lines(ROWS, panels=2), "1"),
    ]
    files = {"all.csv": ROWS, "arrays.npz": {"x": np.arange(3)}, "all.json": ROWS}
    return cache_tool.Result({"rows": ROWS, "notes": ["Mind <this>."]}, exhibits, files)


def values(axes):
    return list(axes.lines[0].get_ydata())


def test_a_result_is_made_without_numpy_or_matplotlib():
    code = "import sys, cache_tool; cache_tool.Result({}).rows; print({'numpy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_only_the_figure_that_is_asked_for_is_drawn_and_no_global_setting_changes(result):
    settings = dict(matplotlib.rcParams.copy())
    DRAWN.clear()
    assert result.table["value"].tolist() == [0.25, 0.75] and not DRAWN
    figure = result.plot()
    assert DRAWN == [1] and values(figure.axes[0]) == [0.25, 0.75]
    assert figure.canvas.manager is None and figure._repr_png_().startswith(b"\x89PNG")
    assert {label.get_fontsize() for label in figure.axes[0].get_yticklabels()} == {9}
    assert dict(matplotlib.rcParams.copy()) == settings


def test_one_panel_is_drawn_into_the_callers_axes_with_its_legend(result):
    figure = Figure()
    ax = figure.subfigures(1, 2)[1].subplots()
    assert result.plot(ax=ax) is figure and figure.axes == [ax] and not figure.legends
    assert values(ax) == [0.25, 0.75] and [text.get_text() for text in ax.get_legend().texts] == ["$a^$"]
    figure.draw_without_rendering()  # As mathematics, that name cannot be parsed.


@pytest.mark.parametrize("make", [lambda f: f.add_subplot(1, 2, 2), lambda f: f.add_axes((0.5, 0.2, 0.4, 0.5))])
def test_several_panels_divide_the_place_of_the_callers_axes(result, make):
    figure = Figure()
    ax = make(figure)
    whole = ax.get_position().frozen()
    first, second = result.plot("pair", ax=ax).axes
    assert first is ax and values(second) == [0.25, 0.75] and first.get_shared_y_axes().joined(first, second)
    assert first.get_position().x1 < second.get_position().x0
    assert whole.union([first.get_position(), second.get_position()]).extents == pytest.approx(whole.extents)


def test_a_missing_figure_or_wrong_axes_is_refused(result):
    with pytest.raises(cache_tool.InputError, match="It has single, pair-1"):
        result.plot("words")
    with pytest.raises(cache_tool.InputError, match="no figure"):
        cache_tool.Result({"rows": ROWS}).plot()
    with pytest.raises(cache_tool.InputError, match="one matplotlib Axes"):
        result.plot(ax=Figure().subplots(2))


def test_a_notebook_shows_the_figure_the_table_and_the_notes(result):
    page = result._repr_html_()
    assert page.index("<img") < page.index("<table") < page.index("Mind &lt;this&gt;.")


def test_saving_writes_every_file_and_the_figures_can_be_drawn_anew(result, tmp_path):
    assert result.save(tmp_path) is result.summary
    figures = {f"{stem}.{suffix}" for stem in ("single", "pair-1") for suffix in ("csv", "png", "svg")}
    others = {"words.csv", "exhibits.json", "drawings.npz", *result.files}
    assert {path.name for path in tmp_path.iterdir()} == figures | others
    assert [listing["drawn"] for listing in json.loads((tmp_path / "exhibits.json").read_text())] == [False, True, True]
    assert values(plot_stored(tmp_path / "pair-1.png", tmp_path / "drawings.npz", None).axes[1]) == [0.25, 0.75]


def test_a_drawings_arguments_come_back_as_they_were_and_are_stored_once(tmp_path):
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    plain = {"rows": ROWS, "keys": {("a", 1): None, 2: (float("inf"), "two\nlines"), "array": [np.int64(3)]}}
    save_drawings(tmp_path / "d.npz", {stem: Drawing("f", plain | {"pixels": pixels}) for stem in "ab"})
    arguments = load_drawings(tmp_path / "d.npz")["b"].arguments
    np.testing.assert_array_equal(arguments.pop("pixels"), pixels, strict=True)
    assert arguments == plain
    with np.load(tmp_path / "d.npz") as stored:
        assert len(stored) == 2 and stored["text"].tobytes().count(b"0.25") == 1


@pytest.mark.parametrize(
    "stale",
    [
        Drawing("wave:open", {"f": "x"}),
        Drawing("cache_tool.system.files:write_json", {}),
        Drawing("followup.gone:lines", {}),
        Drawing(lines(ROWS).function, {"table": ROWS}),
        lines([{"value": 1}]),
    ],
)
def test_a_drawing_that_is_not_ours_or_no_longer_fits_shows_the_stored_picture(stale, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    Figure((1, 0.5), dpi=20).savefig(tmp_path / "old.png")
    save_drawings(tmp_path / "d.npz", {"old": stale})
    ax = Figure().subplots()
    plot_stored(tmp_path / "old.png", tmp_path / "d.npz", ax)
    assert ax.images[0].get_array().shape == (10, 20, 3) and not ax.lines and "wave" not in sys.modules


def test_stored_results_plot_their_own_numbers(trained):
    ablation = cache_tool.Artifact.open(followup.ablate(trained, "tiny", erf=11, conditions="base", curve=False))
    assert values(ablation.plot().axes[0]) == [100 * ablation.rows[0]["accuracy"]]
    assert "<img" in ablation._repr_html_() and "<table" in ablation._repr_html_()
    base = cache_tool.train(trained, "tiny", erf=11)
    losses = np.genfromtxt(base.path / "curve.csv", delimiter=",", names=True)["loss"]
    assert values(base.plot().axes[1]) == losses.tolist()
    with pytest.raises(cache_tool.InputError, match="no figure"):
        cache_tool.extract(trained, "tiny", erf=11).plot()
