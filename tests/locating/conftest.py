import paddle
import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    paddle.seed(0)
