import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs" / "spark.md"


def test_the_pages_snippets_run(session, tmp_path, monkeypatch):
    monkeypatch.setattr("streambnc_connectors.spark.session", lambda: session)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    # The JVM has a working folder of its own, so the page's paths are made absolute.
    code = re.sub(r'"(hands[-.\w]*|pipeline)"', lambda path: repr(str(tmp_path / path[1])), code)
    names = {}
    exec(compile(code, str(PAGE), "exec"), names)
    assert names["fitted"].stages[0].classifier.n_rows == 30_000
