import re
import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "examples" / "quickstart.py"


def test_the_quickstart_reports_sound_results(tmp_path, monkeypatch, capsys, plt):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(SCRIPT), run_name="__main__")
    output = capsys.readouterr().out

    def number(after):
        return float(re.search(after + r": (\d+(\.\d+)?)", output)[1])

    assert number("Chosen") > 1
    assert number("after transform") < number("before transform") / 2
    assert number("held-out states") > 0.95
    assert (tmp_path / "quickstart.png").stat().st_size > 10_000
