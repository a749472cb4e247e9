"""The example that uses unique keys, a tag, a child job, output and a signal together."""

from contextlib import closing

import pytest

from examples import crawl


@pytest.mark.parametrize("approved", [True, False])
def test_each_page_is_fetched_once_and_the_report_needs_approval(tmp_path, capsys, approved):
    with closing(crawl.app):
        crawl.main(tmp_path, lambda question: approved)
        assert crawl.app.jobs(task=crawl.fetch.name).total == crawl.PAGES + 1
    *lines, verdict = capsys.readouterr().out.splitlines()
    assert lines == ["30 pages have 526 words.", "Broken: /404"]
    if approved:
        assert (tmp_path / "report.txt").read_text().splitlines() == lines
    else:
        assert verdict == "The report was not published." and not (tmp_path / "report.txt").exists()
