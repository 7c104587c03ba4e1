import pytest

from stylefnm_core.data.tables import Row, read_table
from stylefnm_core.errors import UserError


def read(text, encoding="utf-8"):
    return read_table(text.encode(encoding), "faces.csv", ["path"], {"file": "path"})


@pytest.mark.parametrize(
    "text",
    [
        'path,skin_tone\n"a, b.jpg",007\nZoë.jpg,\n',
        '\ufeffpath,skin_tone\r\n"a, b.jpg",007\r\nZoë.jpg',
        "sep=;\rPath;Skin Tone;;\ra, b.jpg;007;;\r;;;\rZoë.jpg;;;",
        "Faces, by path\n\n\tFILE\tskin-tone\n\ta, b.jpg\t007\n\n\tZoë.jpg\t\n",
        'skin_tone , path\n 007 , "a, b.jpg"\nskin_tone , path\n , Zoë.jpg \n',
    ],
)
def test_however_it_was_saved(text):
    expected = [{"path": "a, b.jpg", "skin_tone": "007"}, {"path": "Zoë.jpg"}]
    assert [row.cells for row in read(text)] == expected


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("a.jpg,ann\n", "utf-8", "no header row with the column path"),
        ("path,Yaw,yaw\n", "utf-8", "2 columns that mean 'yaw'"),
        ("path,yaw\na.jpg,1\nb, c.jpg,2\n", "utf-8", "line 3: it has more cells"),
        ('path,yaw\n"a.jpg,1\nb.jpg,2\n', "utf-8", "Check the quotes"),
        ("path\nZoë.jpg\n", "cp1252", "Save it as 'CSV UTF-8'"),
    ],
)
def test_refusals(text, encoding, message):
    with pytest.raises(UserError, match=message):
        read(text, encoding)


@pytest.mark.parametrize(
    ("text", "value"), [("12.5", 12.5), ("12,5", 12.5), ("−45°", -45), ("1E+2", 100), ("N/A", None)]
)
def test_numbers(text, value):
    assert Row("faces.csv", 2, {"yaw": text}).number("yaw") == value


@pytest.mark.parametrize("text", ["1,234", "left", "inf"])
def test_doubtful_numbers_are_refused_by_line(text):
    with pytest.raises(UserError, match=f"faces.csv, line 2: yaw is '{text}'"):
        Row("faces.csv", 2, {"yaw": text}).number("yaw")
