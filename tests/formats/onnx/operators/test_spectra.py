"""Fourier transforms, windows and mel filters, against ONNX Runtime."""

import numpy as np
import pytest

import dnnlfuse
from testkit.checks import assert_close, relative_error
from testkit.graphs.serving import counting_plans
from testkit.onnx.nets import OnnxNet
from testkit.onnx.oracle import run_unoptimized


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (2, 0, 0), (1, 0, 1), (1, 1, 0), (2, 1, 0), (2, 1, 1)]
)
def test_dft_along_any_axis_at_any_length(opset, parts, inverse, onesided):
    net = OnnxNet(opset)
    x, ways = net.input(2, 6, 9, parts), {"inverse": inverse, "onesided": onesided}

    def along(axis, length):
        return (
            net("DFT", x, length, axis, **ways) if opset >= 20 else net("DFT", x, length, axis=axis, **ways)
        )

    net.check_with_export(
        net("DFT", x, **ways),
        along(-2, None),
        along(1, 11 if inverse and onesided else 16),
        along(2, net.fed(np.array(17 if inverse and onesided else 5))),
    )


@pytest.mark.parametrize("length", [5, 16])
def test_a_one_sided_spectrum_is_cut_or_padded_to_its_signal(length):
    net = OnnxNet()
    model = dnnlfuse.load(net.proto(net("DFT", net.input(2, 6, 2), length, inverse=1, onesided=1)))
    assert_close(model.run(net.feeds), [np.fft.irfft(net.feeds["x0"] @ [1, 1j], length)[..., None]])


@pytest.mark.parametrize(("shape", "onesided"), [((2, 90), 1), ((2, 90, 1), 0), ((1, 90, 2), 0)])
def test_stft_with_a_window_a_length_or_both(shape, onesided):
    net = OnnxNet()
    x = net.input(*shape)
    settings = [(7, net.random(20)), (16, None, 16), (net.fed(np.array(40)), net.input(12), 12)]
    net.check_with_export(*(net("STFT", x, *each, onesided=onesided) for each in settings))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_long_signal_keeps_its_element_type(dtype):
    net = OnnxNet()
    model = dnnlfuse.load(net.proto(net("STFT", net.input(3, 9000, 1, dtype=dtype), 5, None, 20)))
    frames = np.lib.stride_tricks.sliding_window_view(net.feeds["x0"][..., 0].astype(float), 20, axis=1)
    spectrum, [found] = np.fft.rfft(frames[:, ::5]), model.run(net.feeds)
    assert found.dtype == dtype
    assert_close([found], [np.stack([spectrum.real, spectrum.imag], -1)], 8 * np.finfo(dtype).eps)


def test_windows_and_mel_filters():
    net = OnnxNet()
    windows = [
        net(f"{name}Window", size, periodic=periodic)
        for name in ("Hann", "Hamming", "Blackman")
        for periodic, size in ((0, 9), (1, net.fed(np.array(400))))
    ]
    net.check_with_export(
        *windows,
        net("MelWeightMatrix", 80, 400, 16000, 20.0, 7600.0),
        net("MelWeightMatrix", net.fed(np.array(12)), 65, 8000, 0.0, 3800.0, output_datatype=11),
    )


def front_end():
    net = OnnxNet()
    spectrum = net("STFT", net.input(2, 900), 40, net("HannWindow", 64))
    power = net("ReduceSumSquare", spectrum, axes=[-1], keepdims=0)
    mel = net("MatMul", net("Sqrt", power), net("MelWeightMatrix", 16, 64, 16000, 0.0, 8000.0))
    return net, net.proto(net("MatMul", mel, net.random(16, 32)))


def test_new_lengths_need_no_new_plans():
    net, proto = front_end()
    model = dnnlfuse.load(proto)
    with counting_plans() as plans:
        for length in range(500, 2000, 137):
            feeds = {"x0": net.rng.standard_normal((2, length), np.float32)}
            assert_close(model.run(feeds), run_unoptimized(proto, feeds))
    assert plans.call_count <= 2


@pytest.mark.int8
def test_the_layers_after_a_transform_are_quantized():
    net, proto = front_end()
    model = dnnlfuse.quantize_net(dnnlfuse.load(proto), calib_data=net.feeds)
    assert "int8" in {layer.precision for layer in model.quantization_report.layers}
    assert relative_error(*model.run(net.feeds), *run_unoptimized(proto, net.feeds)) < 0.05


@pytest.mark.parametrize(
    ("op", "shape", "settings", "cause"),
    [
        ("STFT", (1, 10), (2, None, 16), "the signal only 10"),
        ("STFT", (1, 30, 2), (2, None, 16), "only a real signal"),
        ("STFT", (1, 30), (0, None, 16), "step of 0"),
        ("DFT", (1, 8, 3), (), "last axis of 1"),
    ],
)
def test_a_signal_that_does_not_fit_is_refused(op, shape, settings, cause):
    net = OnnxNet()
    proto = net.proto(net(op, net.input(*shape), *settings, name="culprit"))
    with pytest.raises(dnnlfuse.InputError, match=f"culprit.*{cause}"):
        dnnlfuse.load(proto).run(net.feeds)


@pytest.mark.parametrize(("op", "length"), [("STFT", 20), ("STFT", 7), ("DFT", 20)])
def test_a_phase_as_pytorch_spells_it_is_pi_in_a_negative_real_bin(op, length):
    net = OnnxNet()
    x = net.input(30, length, 1)
    spectrum = net("STFT", x, 1, None, length) if op == "STFT" else net("DFT", x, onesided=1)
    real, imaginary = (net("Gather", spectrum, part, axis=-1) for part in (0, 1))
    angle = net("Atan", net("Div", imaginary, real))
    turned = net("Where", net("Greater", imaginary, 0.0), net("Add", angle, np.pi), net("Sub", angle, np.pi))
    [found] = dnnlfuse.load(net.proto(net("Where", net("Less", real, 0.0), turned, angle))).run(net.feeds)
    assert_close([found.reshape(30, -1)], [np.angle(np.fft.rfft(net.feeds[x][..., 0]))])
