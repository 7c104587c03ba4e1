import json
import shutil
from pathlib import Path

import pytest

from jobs.evaluate import main


@pytest.mark.slow
def test_data_cache_and_results_on_s3(s3, heads, recognizers, tmp_path, capsys):
    local = shutil.copytree(heads, tmp_path / "heads", ignore=shutil.ignore_patterns("features"))
    for file in filter(Path.is_file, local.rglob("*")):
        s3.upload_file(str(file), "faces", f"scored/{file.relative_to(local)}")

    def judges_photos(data, out):
        main(["prepared", "--data", data, "--judge", recognizers["judge"], "--out", out])
        return "Judging photos" in capsys.readouterr().err

    assert judges_photos(str(local), str(tmp_path / "out"))
    assert judges_photos("s3://faces/scored", "s3://faces/first")
    assert not judges_photos("s3://faces/scored", "s3://faces/second")
    remote = json.load(s3.get_object(Bucket="faces", Key="second/metrics.json")["Body"])
    assert remote["judges"] == json.loads((tmp_path / "out/metrics.json").read_text())["judges"]
