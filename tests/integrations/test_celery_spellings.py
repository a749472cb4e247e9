"""What Celery's users type from habit raises an error that names Treadle's spelling."""

import re

import pytest

import treadle
from treadle.model import celery_spellings


@pytest.fixture
def url():
    return "memory://"


@pytest.fixture
def task(app):
    return app.task(name="echo")(lambda value: value)


def test_each_attribute_names_its_spelling(task):
    for owner, spellings in [
        (task, celery_spellings.TASK),
        (task.using(delay=1), celery_spellings.TASK),
        (treadle.Tasks().task(name="early")(lambda: None), celery_spellings.TASK),
        (task.prepare(1), celery_spellings.FLOW),
        (task.prepare(1).then(task), celery_spellings.FLOW),
        (task.enqueue(1), celery_spellings.JOB),
    ]:
        for name, spelling in spellings.items():
            with pytest.raises(AttributeError, match=re.escape(f"{name!r}. Treadle spells it {spelling}")):
                getattr(owner, name)
        with pytest.raises(AttributeError, match=r"no attribute 'nonsense'$"):
            _ = owner.nonsense


def test_each_option_names_its_spelling(app, task):
    def declare(**options):
        app.task(name="other", **options)(lambda self: None)

    for name, advice in celery_spellings.OPTIONS.items():
        for call in (declare, task.using, treadle.Tasks, treadle.App):
            with pytest.raises(treadle.InvalidOption, match=re.escape(advice)):
                call(**{name: True})


def test_the_advice_names_only_what_exists(app, task):
    owners = {"treadle": treadle, "app": app, "task": task, "flow": task.prepare(1), "job": task.enqueue(1)}
    tables = celery_spellings.OPTIONS, celery_spellings.TASK, celery_spellings.FLOW, celery_spellings.JOB
    names = re.findall(rf"\b({'|'.join(owners)})\.(\w+)", str(tables))
    assert names and not [(owner, name) for owner, name in names if not hasattr(owners[owner], name)]
