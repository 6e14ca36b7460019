import h5py
import numpy as np
import pytest
import rsatoolbox
from scipy.io import savemat
from scipy.spatial.distance import squareform

from analysis.similarity.references import read_reference
from cache_tool import InputError

STIMULI = ["cat.png", "dog.png", "owl.png", "sub/yak.png"]
VECTORS = np.arange(1, 13).reshape(2, 6) / 8
RDMS = np.stack([squareform(vector) for vector in VECTORS])
ORDER, NAMES = [2, 0, 3, 1], ["OWL", "cat", "yak", "dog"]
SHUFFLED = RDMS[:, ORDER][:, :, ORDER]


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
        table(number=lambda value: str(value or "")),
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
