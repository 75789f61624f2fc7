from hypothesis import given
from hypothesis import strategies as st

from layerwatch.monitor.scorer.cache import VerdictCache
from tests.support.models import NORMAL, STRANGE
from tests.support.services import eventually, running

WORDS = st.sampled_from(["a", "A", "a ", "1:a", "", "\ud800"])


@given(st.lists(st.lists(WORDS | st.tuples(WORDS, WORDS), max_size=12), max_size=8), st.integers(0, 6))
def test_it_judges_exactly_the_texts_that_are_not_among_the_latest(batches, size):
    asked, latest = [], []

    def judge(texts):
        asked[:] = texts
        return list(map(repr, texts))

    cache = VerdictCache(size)
    for texts in batches:
        verdicts, spared = cache.verdicts(texts, judge)
        assert (verdicts, spared) == (list(map(repr, texts)), len(texts) - len(asked))
        assert asked == ([text for text in dict.fromkeys(texts) if text not in latest] if size else texts)
        latest = list(dict.fromkeys([*reversed(texts), *latest]))[:size]


def test_each_repeat_still_gets_its_own_records(topics, profile):
    ids = topics.send([STRANGE[0]] * 40)
    topics.send(NORMAL[:5])
    with running(topics.config("unused"), profile) as monitor:
        eventually(lambda: monitor.metric("messages_cached_total") == 39)
        eventually(lambda: sum(window["scored"] for window in topics.windows()) == 45)
    assert sorted(r["id"] for r in topics.read(".review") if r["text"] == STRANGE[0]) == sorted(ids)
