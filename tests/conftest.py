import inspect
import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pytest
from hypothesis import settings
from matplotlib import pyplot
from sklearn.callback import ScoringMonitor
from threadpoolctl import threadpool_info, threadpool_limits

# The processes of `pytest -n` inherit this, and would otherwise fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of reference values and data that the project may not distribute."""
    folder = os.environ.get("SKSSM_REFERENCE_DATA")
    if not folder:
        pytest.skip("SKSSM_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture
def plt():
    """pyplot, with its figures closed afterwards."""
    yield pyplot
    pyplot.close("all")


@pytest.fixture
def drawn_text():
    """A function that renders a figure, and lists the text that it shows as typed."""

    def render(figure):
        svg = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(svg, format="svg")
        texts = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
        return [element.text for element in texts]

    return render


@pytest.fixture
def monitored_fit():
    """A function that fits under a ScoringMonitor, and gives its scores by task."""
    is_1_9 = "scoring" in inspect.signature(ScoringMonitor).parameters

    def fit(estimator, *data):
        scoring = {"score": lambda model, X, y: model.score(X, y)}
        monitor = ScoringMonitor(**{"scoring" if is_1_9 else "scoring_train": scoring})
        estimator.set_callbacks(monitor).fit(*data)
        log = monitor.get_logs()
        table = log.data_as_pandas if is_1_9 else log.train_scores_as_pandas
        return table.set_index("task_name")["score"]

    return fit


@pytest.fixture
def two_blas_threads():
    """Two threads, set for good: a limit held by this thread would bind all others."""
    before = threadpool_info()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, 2).result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threadpool_limits, before).result()
