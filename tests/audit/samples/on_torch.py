import torch

import opvet


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y):
        context.save_for_backward(x, y)
        return x * y.sin()

    @staticmethod
    def backward(context, gradient):
        x, y = context.saved_tensors
        return gradient * y.sin(), gradient * x * y.cos()


def inputs():
    return [torch.randn(3, 7, dtype=torch.float64, requires_grad=True) for _ in "xy"]


def test_forward():
    with torch.no_grad():
        x, y = (each.detach() for each in inputs())
        assert torch.allclose(Gate.apply(x, y), x * y.sin(), atol=1e-2)


def test_sum():
    x, y = inputs()
    Gate.apply(x, y).sum().backward()
    torch.testing.assert_close(x.grad, y.sin())


def test_gradcheck():
    assert torch.autograd.gradcheck(Gate.apply, inputs())


def gate(x, y):
    return Gate.apply(x, y)


def test_checks_x():
    opvet.check_output(gate, *inputs(), ref=lambda x, y: x * torch.tensor(y).sin().numpy())
    opvet.check_grad(gate, *inputs(), wrt="x")
