import pytest

from testkit.doc_tables import DOCS, regenerated


@pytest.mark.parametrize("page", sorted(DOCS.glob("*.md")), ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text() == regenerated(page.read_text()), "run `make docs`"
