import pytest

from tests.support.page_data import write_model

pytest.importorskip("casadi")
pytest.importorskip("control")
write_model("plant.rnn")
