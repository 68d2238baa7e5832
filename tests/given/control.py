import pytest
from page_data import write_model

pytest.importorskip("casadi")
pytest.importorskip("control")
write_model("plant.rnn")
