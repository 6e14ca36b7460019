import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.spatial.distance import pdist, squareform

from analysis.methods.rsa.references.reading import read_references
from cache_tool import InputError
from tests.kit import h5py, rsatoolbox

STIMULI = ["cat.png", "dog.png", "owl.png", "sub/yak.png"]
VECTORS = np.arange(1, 13).reshape(2, 6) / 8
RDMS = np.stack([squareform(vector) for vector in VECTORS])
ORDER, NAMES = [2, 0, 3, 1], ["OWL", "cat", "yak", "dog"]
SHUFFLED = RDMS[:, ORDER][:, :, ORDER]


def read_reference(path, stimuli):
    (only,) = read_references([path], stimuli).values()
    return only.rdms


@pytest.mark.parametrize(
    "array", [RDMS, VECTORS, VECTORS.T, RDMS.transpose(1, 2, 0), np.tril(RDMS), RDMS[0], VECTORS[0]]
)
def test_arrays_of_any_usual_shape(tmp_path, array):
    np.save(tmp_path / "r.npy", array)
    found = read_reference(tmp_path / "r.npy", STIMULI)
    assert (found == RDMS[: 2 if array.size in (12, 32) else 1]).all()


def test_matlab_files_are_matched_by_name(tmp_path):
    savemat(tmp_path / "r.mat", {"rdms": SHUFFLED.transpose(1, 2, 0), "names": np.array(NAMES, object), "tr": 2.0})
    savemat(tmp_path / "s.mat", {"study": {"RDM": SHUFFLED, "labels": NAMES}})
    with h5py.File(tmp_path / "v73.mat", "w") as file:
        file["rdms"] = SHUFFLED
        cells = [file.create_dataset(f"#refs#/{n}", data=np.frombuffer(n.encode("utf-16-le"), "<u2")) for n in NAMES]
        for cell in cells:
            cell.attrs["MATLAB_class"] = np.bytes_("char")
        file.create_dataset("names", data=[[cell.ref for cell in cells]], dtype=h5py.ref_dtype)
    for name in ("r.mat", "s.mat", "v73.mat"):
        assert (read_reference(tmp_path / name, STIMULI) == RDMS).all()


def test_rsatoolbox_files_are_matched_by_name(tmp_path):
    descriptors = {"category": list("aabb"), "stimulus": NAMES}
    rsatoolbox.rdm.RDMs(SHUFFLED, pattern_descriptors=descriptors).save(str(tmp_path / "r.h5"))
    assert (read_reference(tmp_path / "r.h5", STIMULI) == RDMS).all()


def table(separator=",", corner=("",), left=True, top=True, number=str):
    lines = [
        [name] * left + [number(value) for value in row] for name, row in zip(NAMES, SHUFFLED[0].tolist(), strict=True)
    ]
    return "\n".join(separator.join(line) for line in [[*corner, *NAMES]] * top + lines)


@pytest.mark.parametrize(
    "text",
    [
        table(),
        table("\t"),
        table().replace("cat", "CAT", 1),
        table(corner=()),
        table(corner=("image",)),
        table(top=False),
        table(corner=(), left=False),
        table(";", number=lambda value: str(value).replace(".", ",")),
        "\ufeffRatings, study 1\n\n" + table() + "\n,,,,\n",
        table().replace("\n", ",\r\n"),
        "\n".join(" ".join(map(str, row)) for row in RDMS[0].tolist()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "r.csv").write_text(text)
    assert (read_reference(tmp_path / "r.csv", STIMULI) == RDMS[:1]).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table().replace("yak", "emu"), "'emu' is not among them"),
        (table(number=lambda value: str(1 - value)), "similarities"),
        (table().replace("0.25", "0.3", 1), "not symmetric"),
        (table().replace("0.25", ""), "missing"),
        (table().replace("0.25", "far"), "'far' is not a number"),
        ("0,1,2\n1,0,3\n2,3,0", "there are 4 stimuli"),
        ("", "0 rows"),
    ],
)
def test_a_mismatch_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "r.csv").write_text(text)
    with pytest.raises(InputError, match=rf"r\.csv: .*{message}"):
        read_reference(tmp_path / "r.csv", STIMULI)


def test_unnamed_rdms_are_refused_when_the_stimuli_sort_in_two_ways(tmp_path):
    np.save(tmp_path / "r.npy", RDMS)
    with pytest.raises(InputError, match="sort in two ways"):
        read_reference(tmp_path / "r.npy", ["1.png", "2.png", "3.png", "10.png"])


def records(shape, **fields):
    array = np.zeros(shape, [(name, "O") for name in fields])
    for name, values in fields.items():
        for place, value in zip(np.ndindex(array.shape), values, strict=True):
            array[place][name] = value
    return array


def save_v73(path, variables):
    """As MATLAB does: arrays transposed, and cells and struct arrays as references."""

    def put(group, name, value, file):
        if isinstance(value, list) and isinstance(value[0], dict):
            node = group.create_group(name)
            node.attrs["MATLAB_class"] = np.bytes_("struct")
            for key in value[0]:
                del put(node, key, [one[key] for one in value], file).attrs["MATLAB_class"]
            return node
        if isinstance(value, list):
            cells = [put(file, f"#refs#/{next(numbers)}", cell, file).ref for cell in value]
            node, kind = group.create_dataset(name, data=[cells], dtype=h5py.ref_dtype), "cell"
        elif isinstance(value, str):
            node = group.create_dataset(name, data=np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None])
            kind = "char"
        else:
            node, kind = group.create_dataset(name, data=value.T), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    numbers = iter(range(10**6))
    with h5py.File(path, "w") as file:
        for name, value in variables.items():
            put(file, name, value, file)


@given(st.integers(5, 9), st.integers(0, 1000), st.booleans())
def test_a_shuffled_labelled_file_reads_the_same_in_every_container(tmp_path_factory, count, seed, numbered):
    folder, rng = tmp_path_factory.mktemp("shuffled"), np.random.default_rng(seed)
    stimuli = [f"img{10 * n + 5:03}.png" for n in range(count)]
    truth = np.stack([squareform(rng.random(count * (count - 1) // 2)) for _ in range(2)])
    orders = [rng.permutation(count) for _ in truth]
    own = [rdm[np.ix_(order, order)] for rdm, order in zip(truth, orders, strict=True)]
    names = [10.0 * order + 5 if numbered else np.array(stimuli, object)[order] for order in orders]
    texts = [[str(int(name)) if numbered else name for name in one] for one in names]
    alike = truth[:, orders[0]][:, :, orders[0]]
    savemat(folder / "stack.mat", {"rdms": alike.transpose(1, 2, 0), "items": names[0]})
    savemat(folder / "each.mat", {"subjects": records(2, RDM=own, items=names)})
    savemat(folder / "rows.mat", {"rdms": np.stack(own), "items": np.stack(names)})
    savemat(folder / "cells.mat", {"rdms": records(2, x=own)["x"], "items": records(2, x=names)["x"]})
    meadows = {f"rdmutv_{who}": squareform(rdm) for who, rdm in zip(("able_fly", "able_koi"), own, strict=True)}
    savemat(folder / "meadows.mat", meadows | dict(zip(("stimuli_able_fly", "stimuli_able_koi"), names, strict=True)))
    save_v73(
        folder / "v73.mat", {"people": [{"RDM": rdm, "items": items} for rdm, items in zip(own, texts, strict=True)]}
    )
    np.savez(folder / "arrays.npz", rdms=alike, items=np.array(names[0].tolist()))
    rsatoolbox.rdm.RDMs(alike, pattern_descriptors={"item": np.array(names[0].tolist())}).save(str(folder / "r.h5"))
    for number, (rdm, items) in enumerate(zip(own, texts, strict=True)):
        lines = [
            ",".join(["", *items]),
            *(",".join([name, *map(repr, row)]) for name, row in zip(items, rdm.tolist(), strict=True)),
        ]
        (folder / f"one{number}.csv").write_text("\n".join(lines))
        task = {"task": {"name": "ma"}, "rdm": squareform(rdm).tolist(), "stimuli": [{"name": name} for name in items]}
        (folder / f"one{number}.json").write_text(json.dumps({"tasks": [task]} if number else task))
    files = [[file] for file in folder.iterdir() if not file.name.startswith("one")]
    for paths in (*files, sorted(folder.glob("*.csv")), sorted(folder.glob("*.json"))):
        (found,) = read_references(paths, stimuli).values()
        assert (found.rdms == truth).all(), paths


def test_rsatoolboxs_own_index_is_an_order_and_conflicting_or_strange_orders_are_refused(tmp_path):
    rdms = rsatoolbox.rdm.RDMs(RDMS.copy())
    rdms.reorder(ORDER)
    rdms.save(str(tmp_path / "r.h5"))
    assert (read_reference(tmp_path / "r.h5", STIMULI) == RDMS).all()
    for lists, message in (
        ({"ids": [1, 2, 3, 4], "shown": [2, 1, 4, 3]}, "different orders"),
        ({"ids": [70, 12, 33, 41]}, "'70' is not among them"),
        ({"names": ["emu", "cat", "yak", "dog"], "ids": [1, 2, 3, 4]}, "'emu' is not among them"),
        ({"names": ["cat", "cat", "yak", "dog"]}, "repeated"),
    ):
        savemat(tmp_path / "r.mat", {"rdm": RDMS[0]} | lists)
        with pytest.raises(InputError, match=message):
            read_reference(tmp_path / "r.mat", STIMULI)


A, B = RDMS
SESSIONS = ["hIT | BE | Session: 1", "hIT | BE | Session: 2", "hIT | KO | Session: 1", "hIT | KO | Session: 2"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"m.mat": {"Models": records(2, RDM=[A, B], name=["V1", "HMAX"])}}, {"V1": [A], "HMAX": [B]}),
        ({"m.mat": {"rdms": RDMS, "model_names": ["V1", "HMAX"]}}, {"V1": [A], "HMAX": [B]}),
        ({"m.mat": {"subjects": records(2, RDM=[A, B], name=["BE", "KO"])}}, {"m": [A, B]}),
        ({"m.mat": {"RDMs": records((1, 2, 2), RDM=[A, B, B, B], name=SESSIONS)}}, {"hIT": [(A + B) / 2, B]}),
        ({"m.mat": {"RDMs": records((2, 2), RDM=[A, B, B, B])}}, {"m": [(A + B) / 2, B]}),
        ({"m.mat": {"brain": {"early": RDMS, "late": RDMS[::-1]}}}, {"early": [A, B], "late": [B, A]}),
        ({"m.npz": {"IT_sub01": A, "IT_sub02": B, "V1_sub01": B}}, {"IT": [A, B], "V1": [B]}),
        ({"m.npz": {"rdms": np.stack([RDMS, RDMS, RDMS]), "rois": ["V1", "IT"]}}, {"V1": [A] * 3, "IT": [B] * 3}),
        ({"IT.npz": {"x": RDMS}, "V1.npz": {"x": RDMS[::-1]}}, {"IT": [A, B], "V1": [B, A]}),
        ({"anna.npz": {"x": A}, "ben.npz": {"y": B}}, {"subjects": [A, B]}),
        ({"s1/m.npz": {"IT": A, "V1": B}, "s2/m.npz": {"IT": B, "V1": B}}, {"IT": [A, B], "V1": [B, B]}),
        ({"m.npz": {"V1": A, "S1": A, "S2": B, "P1": B}}, {"V1": [A], "S1": [A], "S2": [B], "P1": [B]}),
        ({"m.mat": {"rdms": RDMS, "x": ["S1", "S2"]}}, {"S1": [A], "S2": [B]}),
        ({"m.mat": {"rdms": RDMS, "subject_group": ["old", "young"]}}, {"old": [A], "young": [B]}),
        ({"m.mat": {"rdms": RDMS, "subject_ids": [4, 7], "age": [31, 20]}}, {"m": [A, B]}),
        ({"m.mat": {"sessions": RDMS}}, {"m": [(A + B) / 2]}),
        ({"S1.npz": {"x": RDMS}, "S2.npz": {"x": B}}, {"S1": [A, B], "S2": [B]}),
        ({"IT_sub1.npz": {"x": A}, "IT_sub2.npz": {"x": B}, "V1_sub1.npz": {"x": B}}, {"IT": [A, B], "V1": [B]}),
        ({"m.h5": {"t": [0, 20, 0]}}, {"t 0": [A, B], "t 20": [B]}),
        ({"m.h5": {"subj": [1, 1, 2], "session": [1, 2, 1], "age": [20, 20, 31]}}, {"m": [(A + B) / 2, B]}),
        ({"m.h5": {"species": ["human", "monkey", "human"]}}, {"human": [A, B], "monkey": [B]}),
    ],
)
def test_different_things_stay_apart_and_sessions_are_averaged(tmp_path, files, expected):
    for name, variables in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        if name.endswith("h5"):
            rsatoolbox.rdm.RDMs(np.stack([A, B, B]), rdm_descriptors=variables).save(str(tmp_path / name))
        else:
            savemat(tmp_path / name, variables) if name.endswith("mat") else np.savez(tmp_path / name, **variables)
    found = read_references([tmp_path / name for name in files], STIMULI)
    assert {name: own.rdms.tolist() for name, own in found.items()} == {
        k: np.array(v).tolist() for k, v in expected.items()
    }


def test_options_choose_and_regroup(tmp_path):
    np.savez(tmp_path / "m.npz", BE=A, KO=B, similarity=1 - A)
    with pytest.raises(InputError, match=r"\(similarity\).*diagonal"):
        read_references([tmp_path / "m.npz"], STIMULI)
    joined = read_references([tmp_path / "m.npz"], STIMULI, subjects="all", only=["BE", "KO"])
    assert {name: str(own) for name, own in joined.items()} == {"subjects": "2 subjects (BE, KO)"}
    np.save(tmp_path / "stack.npy", RDMS)
    assert list(read_references([tmp_path / "stack.npy"], STIMULI, subjects="none")) == ["stack 1", "stack 2"]


@pytest.mark.parametrize(
    ("top", "left", "order"),
    [
        ("V1 V2 V3 V4", "1 2 3 4", [0, 1, 2, 3]),
        ("X3.c X1.a X4.d X2.b", "1 2 3 4", ORDER),
        ("X3.c X1.a X4.d X2.b", "3-c 1-a 4-d 2-b", ORDER),
    ],
)
def test_tables_that_r_wrote_and_boolean_rdms(tmp_path, top, left, order):
    differs, stimuli = np.arange(4)[:, None] // 3 != np.arange(4) // 3, ["1-a.png", "2-b.png", "3-c.png", "4-d.png"]
    rows = np.where(differs[np.ix_(order, order)], "TRUE", "FALSE")
    lines = [",".join(f'"{name}"' for name in ["", *top.split()])]
    (tmp_path / "r.csv").write_text(
        "\n".join(lines + [",".join([f'"{name}"', *row]) for name, row in zip(left.split(), rows, strict=True)])
    )
    np.save(tmp_path / "r.npy", differs)
    assert all((read_reference(tmp_path / name, stimuli) == differs).all() for name in ("r.csv", "r.npy"))


def described(paths, **options):
    return {name: reference.rdms.tolist() for name, reference in read_references(paths, STIMULI, **options).items()}


@pytest.mark.parametrize(
    "variables",
    [
        {"rdm": RDMS, "t_ms": [-100, 20]},
        {"rdm": VECTORS.T, "hz": [0.5, 1.5]},
        {"rdm": RDMS, "info": {"x": [3, 4]}},
        {"result": {"rdm": RDMS}, "x": [3, 4]},
        {"rdm": RDMS, "windows": [[0, 10, 20], [30, 40, 50]]},
        {"rdm": records(2, RDM=[A, B], latency=[80, 120])},
    ],
)
def test_an_axis_with_numbers_under_any_name_is_not_taken_for_subjects(tmp_path, variables):
    savemat(file := tmp_path / "m.mat", variables)
    with pytest.raises(InputError, match="`subjects` all"):
        described([file])
    assert list(described([file], subjects="none").values()) == [[A.tolist()], [B.tolist()]]
    assert described([file], subjects="all") == {"subjects": RDMS.tolist()}


def test_subjects_by_time_are_scored_at_each_time_once_that_is_said(tmp_path):
    with h5py.File(file := tmp_path / "m.h5", "w") as stored:
        stored.create_dataset("rdm", data=np.stack([RDMS] * 3)).attrs["t"] = [-20, 20]
    with pytest.raises(InputError, match="`subjects` unnamed"):
        described([file])
    assert described([file], subjects="unnamed") == {"t -20": [A.tolist()] * 3, "t 20": [B.tolist()] * 3}
    np.savez(file := tmp_path / "m.npz", rdm=np.stack([RDMS] * 2), rois=["V1", "IT"])
    with pytest.raises(InputError, match="fit no one axis"):
        described([file], subjects="unnamed")
    assert len(described([file], subjects="none")) == 4


@pytest.mark.parametrize("names", ["IT_S1 IT_S2 V1_S1", "sub01 sub02 model", "stack model other"])
def test_files_that_may_or_may_not_be_subjects_are_refused(tmp_path, names):
    files = [tmp_path / f"{name}.npy" for name in names.split()]
    for file in files:
        np.save(file, RDMS if file.stem == "stack" else A)
    with pytest.raises(InputError, match="may be subjects or separate references"):
        described(files)
    assert files[-1].stem in described(files, subjects="unnamed")


FEATURES = np.random.default_rng(0).normal(size=(16, 4))
DISTANCES, SIXTEEN = squareform(pdist(FEATURES, "correlation")), [f"{n:02}.png" for n in range(16)]


@pytest.mark.parametrize("diagonal", [1, 0, np.nan, "condensed"])
def test_similarities_under_any_name_are_refused_until_they_are_declared(tmp_path, diagonal):
    stored = 1 - squareform(DISTANCES) if diagonal == "condensed" else np.where(np.eye(16), diagonal, 1 - DISTANCES)
    np.save(file := tmp_path / "rdm.npy", stored)
    with pytest.raises(InputError, match="`values` similarities"):
        read_reference(file, SIXTEEN)
    (rdm,) = read_references([file], SIXTEEN, values="similarities")["rdm"].rdms
    assert np.ptp(squareform(rdm) - squareform(DISTANCES)) < 1e-9


@pytest.mark.parametrize("name", ["similarity", "meanSimilarities", "sim_matrix", "RSM", "corr"])
def test_a_name_that_says_similarity_is_refused_until_the_values_are_declared(tmp_path, name):
    savemat(file := tmp_path / "m.mat", {name: A})
    with pytest.raises(InputError, match="suggests similarities"):
        described([file])
    assert described([file], values="dissimilarities") == {"m": [A.tolist()]}
    savemat(file, {"dissimilarity": A, "correlation_distance": B})
    assert len(described([file])) == 2


def test_an_empty_diagonal_is_read_only_where_the_values_show_their_direction(tmp_path):
    np.save(file := tmp_path / "r.npy", np.where(np.tri(16, k=-1), DISTANCES, np.nan))
    assert (read_reference(file, SIXTEEN) == DISTANCES).all()
    np.save(file, np.where(np.eye(4), np.nan, A))
    with pytest.raises(InputError, match="diagonal is empty"):
        described([file])
    assert described([file], values="dissimilarities") == {"r": [A.tolist()]}


@pytest.mark.parametrize("count", [5, 8, 16, 60])
def test_noise_is_not_mistaken_for_similarities(tmp_path, count):
    np.save(tmp_path / "r.npy", np.random.default_rng(0).normal(size=(200, count * (count - 1) // 2)))
    assert len(read_reference(tmp_path / "r.npy", [f"{n:02}.png" for n in range(count)])) == 200


def headed(path, rdm, top, left):
    lines = [["", *top], *([name, *row] for name, row in zip(left, rdm.tolist(), strict=True))]
    path.write_text("\n".join(",".join(map(str, line)) for line in lines))
    return path


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(
    ("rows", "columns"), [(range(4), range(4)), (ORDER, ORDER), (ORDER, range(4)), (range(4), ORDER)]
)
def test_numbered_headings_are_the_numbers_in_the_images_names(tmp_path, start, rows, columns):
    numbers = [2, 3, 0, 1]
    stimuli = [f"{'body' if number > 1 else 'face'}_{number + start}.png" for number in numbers]
    file = headed(tmp_path / "r.csv", A[np.ix_(rows, columns)], np.add(columns, start), np.add(rows, start))
    as_pandas_writes = not start and rows == columns == range(4)
    if as_pandas_writes:
        with pytest.raises(InputError, match="`numbers` names or `numbers` places"):
            read_reference(file, stimuli)
    by_name = read_references([file], stimuli, numbers="names" if as_pandas_writes else "auto")["r"].rdms
    assert (by_name == A[np.ix_(numbers, numbers)]).all()
    assert (read_references([file], stimuli, numbers="places")["r"].rdms == A).all()
    assert (read_reference(file, STIMULI) == A).all()


def test_headings_that_numpy_wrote_as_floats_are_numbers(tmp_path):
    numbers = np.add(ORDER, 1)
    np.savetxt(tmp_path / "r.txt", np.block([[0, numbers], [numbers[:, None], SHUFFLED[0]]]))
    assert (read_reference(tmp_path / "r.txt", STIMULI) == A).all()
