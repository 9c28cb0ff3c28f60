import pytest

from overtrace import api
from overtrace.story.db.database import StoryDatabase
from support.stories import BEFORE


@pytest.fixture
def shop(new_project):
    """A repository whose payment retry can charge twice. Every story in it must validate in the end."""
    made = new_project()
    made.write({"pay.py": BEFORE, "cart.py": "items = []\n", ".gitignore": ".env\n__pycache__\n"})
    made.commit("start")
    yield made
    if not made.expects_damage:
        api.story_validate(made.repo)


@pytest.fixture
def database(shop):
    with StoryDatabase(shop.repo.store.folder) as opened:
        yield opened
