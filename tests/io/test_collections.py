import csv
import io
import re
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest
from PIL import Image

from skscene import SkippedInputWarning
from skscene.evaluation import write_splits
from skscene.io import Collection, find_images, read_collection
from skscene.io._collection._csv import write_csv_row
from skscene.io._collection._label_table import LabelTable

FILES = ["sea/1.jpg", "sea/2.jpg", "wood/3.jpg", "wood/4.jpg"]


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"")
    return root


def create_tree(root, directories):
    """Create two images in each of the space-separated `directories`, or N with the suffix ":N".

    "{c}" expands to both "sea" and "wood".
    """
    for entry in directories.split():
        template, _, count = entry.partition(":")
        for label in ("sea", "wood"):
            directory = template.format(c=label)
            create_files(root, *(f"{directory}/{i}.jpg" for i in range(int(count or 2))))
    return root


def list_classes(root, layout=None):
    """Return the sorted classes under `root`, whether or not images are skipped."""
    with warnings.catch_warnings(action="ignore", category=SkippedInputWarning):
        return sorted(set(read_collection(root, layout=layout).labels))


def expect_skipped_input(pattern, is_expected):
    """Return a context that requires the warning if `is_expected`. Otherwise it is an error."""
    return pytest.warns(SkippedInputWarning, match=pattern) if is_expected else nullcontext()


def test_system_files_and_non_images_are_ignored(tmp_path):
    create_files(
        tmp_path,
        "海 岸/b.JPG",
        "海 岸/a b.png",
        "wood/1.jpg",
        "wood/._1.jpg",
        "wood/Thumbs.db",
        "wood/notes.txt",
        ".cache/x.jpg",
        "__MACOSX/wood/1.jpg",
        "wood/2.CR2",
        "wood/3.mov",
        "wood/4.mp4",
        "docs/read.me",
    )
    Image.new("L", (2, 2)).save(tmp_path / "wood/no-extension", "PNG")
    with pytest.warns(SkippedInputWarning) as records:
        collection = read_collection(tmp_path)
    names = ["wood/1.jpg", "wood/no-extension", "海 岸/a b.png", "海 岸/b.JPG"]
    assert collection.paths == [str(tmp_path / name) for name in names]
    assert collection.labels == ["wood", "wood", "海 岸", "海 岸"]
    raw_warning, video_warning = records
    assert "1 camera RAW file" in str(raw_warning.message)
    assert "2 video files" in str(video_warning.message)


def test_nested_classes(tmp_path):
    create_files(
        tmp_path, "a/abbey/1.jpg", "b/bar/in/1.jpg", "b/bar/out/1.jpg", "a/abbey/more/2.jpg"
    )
    assert read_collection(tmp_path).labels == ["a/abbey", "a/abbey", "b/bar/in", "b/bar/out"]


def test_predefined_split(tmp_path):
    collection = read_collection(
        create_files(tmp_path, "Train/sea/1.jpg", "Train/wood/1.jpg", "test/sea/2.jpg")
    )
    assert (collection.labels, collection.parts) == (
        ["sea", "wood", "sea"],
        ["train", "train", "test"],
    )


def test_class_named_train(tmp_path):
    collection = read_collection(create_files(tmp_path, "train/1.jpg", "bus/1.jpg", "test/1.jpg"))
    assert (collection.labels, collection.parts) == (["bus", "test", "train"], None)


@pytest.mark.parametrize(
    ("train", "test", "unassigned"),
    [
        ("seg_train/seg_train/{c}", "seg_test/seg_test/{c}", "seg_pred/seg_pred"),
        ("seg_train/seg_train/{c}", "seg_test/{c}", "seg_train:1"),
        ("data/train/{c}", "data/test/{c}", "data:1 figures"),
        ("train_test/v1/Train/{c}", "train_test/v1/TEST/{c}", ""),
        ("train/train/{c}", "train/test/{c}", "train:1"),
        ("training_set/{c}", "test_set/{c}", ""),
        ("ScenesTrain2020/{c}", "testset/{c}", ""),
        ("train/day/{c}", "holdout/night/{c}", ""),
        ("train/{c}/images", "test/{c}", ""),
        ("{c}/train", "{c}/test", ""),
        ("all/{c}/{c}_train", "all/{c}/{c}_test", ""),
    ],
)
def test_split_layouts_are_detected(tmp_path, train, test, unassigned):
    create_tree(tmp_path, f"{train} {test} {unassigned}")
    with expect_skipped_input("in no class directory", bool(unassigned)):
        collection = read_collection(tmp_path)
    expected = {
        (str(tmp_path / directory.format(c=label) / f"{i}.jpg"), label, split)
        for directory, split in [(train, "train"), (test, "test")]
        for label in ("sea", "wood")
        for i in range(2)
    }
    assert set(zip(collection.paths, collection.labels, collection.parts, strict=True)) == expected


@pytest.mark.parametrize(
    ("labelled", "layout", "included", "excluded"),
    [
        ("train/{c} test/{c}", None, "_unsure train/_unsure", "test/_unsure"),
        ("train/{c} test/{c}", None, "train/sea/_unsure", "test/sea/_unsure test/_unsure/a"),
        ("train/{c} test/{c}", None, "unsorted/_unsure", "val/_unsure _unsure/test"),
        ("train/{c}", None, "train/_unsure", "test/_unsure"),
        ("TrainSet/{c} val2017/{c}", None, "TrainSet/_unsure", "val2017/_unsure Holdout/_unsure"),
        ("seg_train/seg_train/{c} seg_test/seg_test/{c}", None, "", "seg_test/seg_test/_unsure"),
        (
            "seg_train/seg_train/{c} seg_test/seg_test/{c}",
            "skip/split/class",
            "",
            "seg_test/_unsure",
        ),
        ("train/train/{c} train/test/{c}", None, "train/train/_unsure", "train/test/_unsure"),
        ("test/train/{c} test/test/{c}", None, "test/train/_unsure", "test/test/_unsure"),
        ("{c}/train {c}/test", None, "sea/_unsure _unsure/train", "sea/test/_unsure _unsure/test"),
        ("all/{c}/{c}_train all/{c}/{c}_test", None, "", "all/sea/sea_test/_unsure"),
        ("train/{c} train/test_track test/{c}", None, "train/test_track/_unsure", "test/_unsure"),
        ("train/{c} dev/{c}", "split/class", "train/_unsure", "dev/_unsure"),
        ("train/{c}/a eval/{c}/b", "split/class/group", "train/sea/_unsure", "eval/sea/b/_unsure"),
        ("train/train train/test bus/train", "class/split", "train/_unsure", "train/test/_unsure"),
        ("a/{c}/train a/{c}/val", "classes/split", "a/_unsure/train", "a/_unsure/val"),
        ("train test bus", None, "test/_unsure", ""),
        ("train/{c} test/{c}", "skip/class", "test/_unsure", ""),
    ],
)
def test_unlabelled_excludes_held_out_splits(tmp_path, labelled, layout, included, excluded):
    create_tree(tmp_path, f"{labelled} {included} {excluded}")
    with expect_skipped_input(f"skipped {2 * len(excluded.split())} unlabelled", bool(excluded)):
        collection = read_collection(tmp_path, layout=layout)
    expected = [tmp_path / name / f"{i}.jpg" for name in included.split() for i in range(2)]
    assert sorted(map(Path, collection.unlabelled)) == sorted(expected)
    assert not any("_unsure" in Path(path).parts for path in collection.paths)


@pytest.mark.parametrize(
    ("directories", "classes"),
    [
        ("out:1 out/{c} in/hall", "in/hall out/sea out/wood"),
        ("out:1 out/{c} hall", "hall out/sea out/wood"),
        ("out:2 out/{c}:30 hall", "hall out/sea out/wood"),
        ("{c}:5 sea/2019 sea/2020", "sea wood"),
        ("train/{c} test", "sea wood"),
        ("train/train/{c} test/test", "sea wood"),
        ("train/{c} unsorted", "sea wood"),
        ("train/train train/bus test/train test/bus", "bus train"),
        (
            "train/steam train/diesel bus/city bus/coach",
            "bus/city bus/coach train/diesel train/steam",
        ),
        (
            "land/train land/bus toy/train toy/doll toy/top",
            "land/bus land/train toy/doll toy/top toy/train",
        ),
        ("train_station test_track {c}", "sea test_track train_station wood"),
        ("b/bar/in b/bar/out c/cafe/in c/cafe/out", "b/bar/in b/bar/out c/cafe/in c/cafe/out"),
        ("b/bar/in/train b/bar/in/val c/cave/train c/cave/val", "b/bar/in c/cave"),
    ],
)
def test_classes_are_inferred(tmp_path, directories, classes):
    assert list_classes(create_tree(tmp_path, directories)) == classes.split()


@pytest.mark.parametrize(
    ("directories", "expected_classes"),
    [
        (
            "essai/{c} base/{c}",
            ["sea wood", "base essai", "base/sea base/wood essai/sea essai/wood"],
        ),
        ("train/a/{c} train/b/{c} test/a/{c}", ["sea wood", "a b", "a/sea a/wood b/sea b/wood"]),
        ("out:3 out/{c}:4 in/hall", ["in out", "in/hall out/sea out/wood"]),
        ("train/{c} bus car", ["sea wood", "bus car train", "bus car train/sea train/wood"]),
        (
            "{c}/train {c}/test rare",
            ["sea wood", "rare sea wood", "rare sea/test sea/train wood/test wood/train"],
        ),
        ("train test", ["test train"]),
    ],
)
def test_ambiguity_error_suggests_valid_layouts(tmp_path, directories, expected_classes):
    with pytest.raises(ValueError, match="--layout") as error:
        read_collection(create_tree(tmp_path, directories))
    layouts = re.findall(r"'((?:class|split|skip)[a-z/]*)'", str(error.value))
    classes = [list_classes(tmp_path, layout) for layout in layouts]
    assert classes == [names.split() for names in expected_classes]


def test_layout_with_groups(tmp_path):
    collection = read_collection(create_tree(tmp_path, "{c}/a/x:1 {c}/b:1"), layout="class/group")
    assert (collection.labels, collection.groups) == (["sea", "sea", "wood", "wood"], list("abab"))


@pytest.mark.parametrize("layout", ["", "group", "classes/class", "klass", "split/class"])
def test_invalid_layout_is_rejected(tmp_path, layout):
    with pytest.raises(ValueError, match="layout"):
        read_collection(create_tree(tmp_path, "a/{c}"), layout=layout)


@pytest.mark.parametrize("template", ["SUN397{}", "{}", "train{0} test{0}"])
def test_sun397_hierarchy(real_data, tmp_path, template):
    names = (real_data / "lists/sun397/ClassName.txt").read_text().split()
    directories = " ".join(template.format(name).lstrip("/") for name in names)
    collection = read_collection(create_tree(tmp_path, directories))
    classes = {label.removeprefix("SUN397/") for label in collection.labels}
    assert classes == {name.removeprefix("/") for name in names}


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_symlinks_are_followed_without_cycles(tmp_path):
    root = create_files(tmp_path, "set/sea/1.jpg", "store/2.jpg") / "set"
    (root / "wood").symlink_to(tmp_path / "store")
    (root / "sea/up").symlink_to(root)
    (root / "sea/self").symlink_to(root / "sea/self")
    assert read_collection(root).labels == ["sea", "wood"]
    assert len(find_images(root)) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/é a.jpg,01\nb.jpg,NA\n",
        "Label;Path\r\n01;x\\é a.jpg\r\n\r\n;\r\nNA;b.jpg",
        "x/é a.jpg\t01\nb.jpg\tNA\n",
        'sep=|\nid|"file name"|class\n1|"x/é a.jpg"|01\n2|b.jpg|NA\n',
        "My images\nmade:,2024\n\npath,label\nx/é a.jpg,01\0\nb.jpg,NA\n",
        ",path,label\n0,x/é a.jpg,01\n1,b.jpg,NA\n",
    ],
)
def test_table_dialects_and_encodings(tmp_path, text, encoding):
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    collection = read_collection(tmp_path / "list.csv")
    assert collection.paths == [str(tmp_path / "x" / "é a.jpg"), str(tmp_path / "b.jpg")]
    assert collection.labels == ["01", "NA"]


def test_list_of_paths_and_groups(tmp_path):
    table = tmp_path / "list.txt"
    table.write_text("sea/a, b.jpg\nwood/c.jpg\n")
    assert read_collection(table).labels == ["sea", "wood"]
    table.write_text("path,label,group\na.jpg,sea,007\n")
    assert read_collection(table).groups == ["007"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"path,label\n", "no rows"),
        (b"path,label\na.jpg,sea\n,wood\n", "line 3 has no path"),
        (b"path,label,group\na.jpg,sea,1\nb.jpg,sea,\n", "line 3 has no group"),
        (b"path,label,split\na.jpg,sea,train\nb.jpg,sea,2\n", "line 3 the split '2'"),
        (b"a.jpg,sea\nb.jpg,sea,rough\n", "line 2 has 3 fields"),
        (b"path,class_id,class_name\na.jpg,0,sea\n", "'class_id', 'class_name'.*--label-column"),
        (b"left,right,label\na.jpg,b.jpg,sea\n", "'left', 'right'.*--path-column"),
        (b"path,group_id,group_name\na.jpg,1,x\n", "--group-column"),
        (b"path,size\na.jpg,1\nb.jpg,5\nc.jpg,7\nd.jpg,8\n", "class of nearly each image"),
        (b"path,sea,sunny\na.jpg,1,0\nb.jpg,1,1\n", "line 3 sets both 'sea' and 'sunny'"),
        (b"a.jpg,sea\nx/../a.jpg,sunny\n", "two labels: 'sea' on line 1 and 'sunny' on line 2"),
        (b"path,label,set\na.jpg,sea,train\na.jpg,sea,test\n", "two splits"),
        (b"path,x,y\na.jpg,1,0\nb.jpg,1,0\nc.jpg,0,1\nd.jpg,#N/A,1\n", "line 5 has '#N/A'"),
        (b"path,fold\nx/a.jpg,0\nx/b.jpg,1\ny/c.jpg,0\n", "'fold' or the images' directories"),
        (b"key,kind\nq1,sea\nq2,wood\n", "no column of image paths"),
        (b"path,label\na.jpg,sea,rough\n", "line 2 has 3 fields"),
        (b"a.jpg,sea,2020\n", "which of 3 columns"),
        (b"path,label\na.jpg,for\xeat\n", "not UTF-8"),
        (b'path,label\na.jpg,"sea\nb.jpg,wood\n', "quotation mark"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected(tmp_path, content, message):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_collection(tmp_path / "list.csv")


@pytest.fixture
def check_table(tmp_path):
    """Return a function that writes a table with a row for each of FILES, and reads it back."""
    create_files(tmp_path / "images", *FILES)

    def write_and_read(header, row, name="list.csv", **options):
        lines = [header]
        for i, file in enumerate(map(Path, FILES)):
            fields = {
                "i": i,
                "c": file.parent.name,
                "is_sea": int(file.parent.name == "sea"),
                "is_wood": int(file.parent.name == "wood"),
                "split": "test" if i % 2 else "train",
                "path": f"images/{file.as_posix()}",
                "name": file.name,
                "stem": file.stem,
            }
            lines.append(row.format(**fields))
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
        collection = read_collection(tmp_path / name, **options)
        assert collection.paths == [str(tmp_path / "images" / file) for file in FILES]
        assert collection.labels == ["sea", "sea", "wood", "wood"]
        return collection

    return write_and_read


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,path", "x{i},{path}"),
        ("image_id,path", "x{i},{path}"),
        (",path", "{i},{path}"),
        (",0", "{i},{path}"),
        (",0,1", "{i},{path},{c}"),
        ("", "{i},{path}"),
        ("Unnamed: 0,file,kind", "{i},{path},{c}"),
        ("image,label", "{name},{c}"),
        ("id,kind", "{stem},{c}"),
        (",id,kind", "{i},{stem},{c}"),
        ("", "{stem};{c}"),
        ("image_id,file_name,label", "{i},{name},{c}"),
        ("image_name,tags", "images/{c}/{stem},{c}"),
        ("", "/{c}/{name}"),
        ("", "{path} {c}"),
        ("", "{stem} {c}"),
        ("", "{c} {path}"),
        ("path label", "{path}   {c} "),
        ("image,sea,wood", "{stem},{is_sea},{is_wood}"),
        ("image,sea,wood,note", "{name},{is_sea}.0,{is_wood}.0,n{i}"),
        ("image,sea,wood", "{name},{is_sea}e+00,{is_wood}e+00"),
        ("image,0,1,label", "{stem},x,y,{c}"),
        ("Photos", "{path},{c}"),
        ("场景照片" * 40 + "\n文件,类别", "{path},{c}"),
        ("Фотографии " * 20 + "\n\nФайл;Класс", "{stem};{c}"),
    ],
)
def test_columns_are_inferred(check_table, header, row):
    check_table(header, row)


@pytest.mark.parametrize(
    "header", ["groups,set", "group_id,Subset", "Group Name,usage", "GROUP,split"]
)
def test_group_and_split_columns_are_detected(check_table, header, caplog):
    collection = check_table(f"path,label,{header}", "{path},{c},g{is_wood},{split}")
    assert (collection.groups, collection.parts) == (
        ["g0", "g0", "g1", "g1"],
        ["train", "test"] * 2,
    )
    assert not caplog.text


def test_unused_columns_are_logged(check_table, caplog):
    collection = check_table("path,label,site,set", "{path},{c},{is_wood},A")
    assert (collection.groups, collection.parts) == (None, None)
    assert "unused columns: 'site', 'set'" in caplog.text


def test_explicit_column_selection(check_table, tmp_path):
    collection = check_table(
        "thumb,key,label,Habitat,site,is_valid",
        "t{i}.png,{stem},x,{c},s{i},{is_wood}",
        image_folder=tmp_path / "images",
        path_column="key",
        label_column="habitat",
        group_column=5,
        split_column="is_valid",
    )
    assert (collection.groups[1], collection.parts) == ("s1", ["train"] * 2 + ["validation"] * 2)
    check_table("path,sea,wood,dark", "{path},{is_sea},{is_wood},1", label_column=["sea", "wood"])
    check_table("", "{path} {i} {c}", label_column="3")
    assert (
        check_table("path,label,group", "{path},x,1", label_column="", group_column="").groups
        is None
    )
    with pytest.raises(ValueError, match="'kind', but must be one of the columns 'path', 'label'"):
        check_table("path,label", "{path},{c}", label_column="kind")


def test_ambiguous_file_name(check_table, tmp_path):
    create_files(tmp_path / "masks", *FILES)
    with pytest.raises(ValueError, match=r"could be .*images.* or .*masks.*--image-folder"):
        check_table("image,label", "{name},{c}")
    check_table("image,label", "{name},{c}", image_folder=tmp_path / "images")
    check_table("image,label", "{name},{c}", "images.csv")


def test_label_disambiguates_repeated_file_name(tmp_path):
    (create_tree(tmp_path, "{c}") / "list.csv").write_text("0.jpg,wood\n0.jpg,sea")
    collection = read_collection(tmp_path / "list.csv")
    assert collection.paths == [str(tmp_path / "wood/0.jpg"), str(tmp_path / "sea/0.jpg")]


def test_name_collision_does_not_replace_missing_file(tmp_path):
    create_files(tmp_path, "a.jpg", "old/b.jpg")
    (tmp_path / "list.csv").write_text("a.jpg,sea\nb.jpg,wood")
    assert read_collection(tmp_path / "list.csv").paths[1] == str(tmp_path / "b.jpg")


def test_spaces_in_space_separated_fields(tmp_path):
    (tmp_path / "list.txt").write_text("my images/a b.jpg living room\nc.jpg sea\n")
    collection = read_collection(tmp_path / "list.txt")
    assert collection.paths[0] == str(tmp_path / "my images/a b.jpg")
    assert collection.labels == ["living room", "sea"]


@pytest.mark.parametrize("header", ["path,label\n", ""])
def test_unlabelled_and_repeated_rows(tmp_path, caplog, header):
    rows = "a.jpg,\nb.jpg,\nb.jpg,sea\nc.jpg,wood\nc.jpg,wood\nd.jpg\n"
    (tmp_path / "list.csv").write_text(header + rows)
    with pytest.warns(SkippedInputWarning, match="2 rows that list an image again"):
        collection = read_collection(tmp_path / "list.csv")
    assert collection.labels == ["sea", "wood"]
    assert collection.subset([0]).unlabelled == [str(tmp_path / "a.jpg"), str(tmp_path / "d.jpg")]
    assert "2 rows have no label" in caplog.text


def test_unlabelled_rows_of_held_out_splits_are_skipped(tmp_path):
    rows = "path,label,split\na.jpg,sea,train\nb.jpg,,train\nc.jpg,,\nd.jpg,,test\ne.jpg,,val\n"
    (tmp_path / "list.csv").write_text(rows)
    with pytest.warns(SkippedInputWarning, match="skipped 2 unlabelled rows"):
        collection = read_collection(tmp_path / "list.csv")
    assert collection.unlabelled == [str(tmp_path / "b.jpg"), str(tmp_path / "c.jpg")]


def test_data_row_is_not_parsed_as_title_or_header(tmp_path):
    create_files(tmp_path, "a.dat", "b.dat", "c.jpg", "d.jpg")
    (tmp_path / "list.csv").write_text("a.dat,x\nb.dat,y\nc.jpg,y")
    assert read_collection(tmp_path / "list.csv").labels == ["x", "y", "y"]
    (tmp_path / "list.csv").write_text("id,kind\nc,clutter\nd,target")
    assert read_collection(tmp_path / "list.csv").labels == ["clutter", "target"]


def test_similar_labels_are_logged(tmp_path, caplog):
    (tmp_path / "list.csv").write_text("a.jpg,open sea\nb.jpg,Open_Sea")
    assert read_collection(tmp_path / "list.csv").labels == ["open sea", "Open_Sea"]
    assert "'open sea' and 'Open_Sea' are two classes" in caplog.text


def test_write_splits_round_trip(tmp_path, monkeypatch):
    monkeypatch.chdir(create_files(tmp_path, "-a.jpg", "b.jpg", "c.jpg", "d.jpg", "out/keep"))
    paths = ["-a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    labels = ["-1", "+1", "'-1", "'t Gooi"]
    write_splits("out/splits.csv", [([0, 1], [2, 3])], paths, labels)
    collection = read_collection("out/splits.csv")
    assert (collection.paths, collection.labels) == (paths, labels)


def format_row(cells, **options):
    stream = io.StringIO(newline="")
    write_csv_row(stream, cells, **options)
    return stream.getvalue()


def test_formulas_are_escaped():
    row = format_row(["=1+1", " @a", "-b", "+c", "a;=d", "text", -1.5])
    assert next(csv.reader([row])) == ["'=1+1", "' @a", "'-b", "'+c", "a;=d", "text", "-1.5"]
    assert '"a;=d"' in row


@pytest.mark.parametrize("text", ["-1", "-2.5", "-10", "-0.05"])
def test_canonical_negative_number_is_not_escaped(text):
    assert format_row([text]) == f"{text}\n"


@pytest.mark.parametrize(
    "text", ["-1+1", "-01", "+1", "-", "-0", "-1.", "-.5", "-1.50", "-1e3", " -1", "-1\n", "'-1"]
)
def test_other_signed_text_is_escaped(text):
    assert next(csv.reader([format_row([text])])) == [f"'{text}"]


def test_escaped_and_unescaped_negative_numbers_are_one_class(tmp_path):
    (tmp_path / "list.csv").write_text("a.jpg,'-1\nb.jpg,-1\nc.jpg,'-2.5\nd.jpg,''-1\n")
    assert read_collection(tmp_path / "list.csv").labels == ["-1", "-1", "-2.5", "'-1"]


def test_row_separator_and_line_ending():
    assert format_row(["a,b", None, 1], separator=";", line_ending="\r\n") == "a,b;;1\r\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "path,label\na.jpg,\n"),
        ({"path_column": 1, "label_column": "2", "group_column": ""}, "path,label\na.jpg,\n"),
        ({"path_column": "key", "group_column": "site"}, "key,label,site\na.jpg,,\n"),
        ({"label_column": ["sea", "wood"]}, "path,sea,wood\na.jpg,,\n"),
    ],
)
def test_label_table_is_created_on_append(tmp_path, options, expected):
    path = create_files(tmp_path, "a.jpg") / "list.csv"
    table = LabelTable(path, **options)
    assert not path.exists()
    assert table.append_unlabelled(tmp_path / "a.jpg") == 1
    assert path.read_text("utf-8-sig") == expected
    assert read_collection(path, **options).unlabelled == [str(tmp_path / "a.jpg")]


def test_label_table_appends_only_unlisted_files(tmp_path):
    image_directory = create_files(tmp_path / "images", "a.jpg", "b.jpg")
    path = tmp_path / "list.csv"
    path.write_text("habitat;site;key\ndune;1;a.jpg\n")
    table = LabelTable(path, image_folder=image_directory, label_column="habitat")
    assert table.append_unlabelled(find_images(image_directory) * 2) == 1
    assert table.append_unlabelled(find_images(image_directory)) == 0
    assert path.read_text() == "habitat;site;key\ndune;1;a.jpg\n;;b.jpg\n"


def test_label_table_validates_parameters(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("path,label\na.jpg,sea\n")
    with pytest.raises(ValueError, match=r"label_column.* is 'habitat'"):
        LabelTable(path, label_column="habitat")
    with pytest.raises(FileNotFoundError, match=r"image_folder.*missing"):
        LabelTable(path, image_folder=tmp_path / "missing")


def test_select_training_without_splits(tmp_path, monkeypatch):
    monkeypatch.chdir(create_files(tmp_path, "a.jpg", "b.jpg", "extra/c.jpg"))
    collection = Collection(["a.jpg"], ["sea"], unlabelled=["b.jpg", "Total"])
    assert collection.select_training() == Collection(["a.jpg"], ["sea"], unlabelled=["b.jpg"])
    training = collection.select_training([Path("a.jpg"), "missing.jpg"])
    assert training.unlabelled == ["b.jpg", "a.jpg", "missing.jpg"]
    assert collection.select_training("extra").unlabelled == ["b.jpg", str(Path("extra/c.jpg"))]
    assert collection.unlabelled == ["b.jpg", "Total"]


def test_select_training_excludes_labelled_images_of_all_splits(tmp_path, monkeypatch):
    monkeypatch.chdir(create_files(tmp_path, "a.jpg", "b.jpg", "c.jpg", "d.jpg"))
    collection = Collection(
        paths=["a.jpg", "b.jpg", "c.jpg"],
        labels=["sea", "wood", "sea"],
        groups=["1", "2", "3"],
        parts=["test", "train", "validation"],
        unlabelled=["./a.jpg"],
    )
    expected = Collection(["b.jpg"], ["wood"], ["2"], ["train"], [str(tmp_path / "d.jpg")])
    assert collection.select_training([tmp_path]) == expected


def test_select_training_requires_training_split():
    with pytest.raises(ValueError, match="no training split, only 'test'"):
        Collection(["a.jpg"], ["sea"], parts=["test"]).select_training()
