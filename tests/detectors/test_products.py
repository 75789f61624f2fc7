import gc
import weakref

import pytest
import torch

from layerwatch.detectors import products
from layerwatch.detectors.products import dot_products


@pytest.mark.parametrize("count", [0, 1, 8, 300])
def test_each_view_of_one_tensor_gives_its_own_products(count):
    torch.manual_seed(count)
    learned, rows = torch.randn(3, 40, 40), torch.randn(40, count).T
    for _ in range(2):
        for matrix in (*learned, *learned.mT, learned[0, :7], learned[0, ::2], learned[0, :0]):
            torch.testing.assert_close(dot_products(rows, matrix), rows @ matrix.T, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not products.HAS_ONEDNN, reason="needs x86")
def test_a_matrix_is_laid_out_once_and_freed_with_its_tensor(monkeypatch):
    copies, lay_out = [], products.lay_out

    def noted(matrix):
        copies.append(weakref.ref(copy := lay_out(matrix)))
        return copy

    monkeypatch.setattr(products, "lay_out", noted)
    learned = torch.ones(2, 5, 4)
    for _ in range(3):
        dot_products(torch.ones(1, 4), learned[1])
        gc.collect()
    assert [copy() is None for copy in copies] == [False]
    del learned
    assert copies[0]() is None
