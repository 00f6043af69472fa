"""Small networks with something of everything that the HTML page draws."""

import dnnlfuse
from dnnlfuse import sym
from testkit.graphs.nets import Net


def residual_net() -> tuple[Net, dnnlfuse.Model]:
    """`last` is an output, so the fusion of `last_tanh` is refused."""
    net = Net()
    x = net.conv(net.input(2, 16, 8, 8), 16, 16, kernel=(1, 1), name="first")
    x = sym.relu(net.batch_norm(x, 16, name="first_bn"), name="first_relu")
    x = sym.elemwise_add(net.conv(x, 16, 16, kernel=(1, 1), name="second"), x, name="join")
    x = net.conv(x, 16, 16, kernel=(1, 1), name="last")
    return net, net.load(x, sym.tanh(x, name="last_tanh"))


def mixed_net() -> tuple[Net, dnnlfuse.Model]:
    """In int8, but `inverse` runs in NumPy, `kept` is left in float, and `size` and `cast` are folded."""
    net = Net()
    x = sym.tanh(net.conv(net.input(2, 16, 8, 8), 16, 16, name="first"), name="squashed")
    x = net.conv(sym.erfinv(x * 0.5, name="inverse"), 16, 16, name="kept")
    x = sym.softmax(sym.softmax(x, axis=1), axis=2)
    size = sym.Cast(sym.size_array(x, name="size"), dtype="float32", name="cast")
    x = sym.broadcast_div(sym.softmax(x, name="soft"), size, name="mean")
    return net, dnnlfuse.quantize_net(net.load(x), calib_data=net.feeds["data"], exclude_layers=["kept"])
