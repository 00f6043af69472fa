"""What MXNet itself needs from a current NumPy, with no backend chosen."""

import json

import numpy as np

from testkit.mxnet.live import VERSION_1, calibration_data, images, int8_error, mx, nn, seeded, small_net, xp

metrics = mx.metric if VERSION_1 else mx.gluon.metric


def test_entropy_calibration():
    x = images(256)
    net = small_net()
    block = mx.contrib.quantization.quantize_net(net, calib_data=calibration_data(x), calib_mode="entropy")
    assert "min_calib_range" in block._cached_graph[1].tojson()
    assert int8_error(block(x), net(x)) < 0.2


def test_a_record_with_several_labels():
    header, content = mx.recordio.unpack(mx.recordio.pack(mx.recordio.IRHeader(0, [1, 2.5], 7, 0), b"image"))
    assert (header.label.tolist(), content) == ([1, 2.5], b"image")


def test_a_metric_sums_in_float64():
    loss = metrics.Loss()
    loss.update(None, [xp.array([2.0**24]), xp.ones(1)])
    assert json.dumps(loss.get()[1]) == str((2**24 + 1) / 2)


def test_an_estimators_handler():
    handler = mx.gluon.contrib.estimator.EarlyStoppingHandler(metrics.Accuracy(), mode="min")
    handler.train_begin(None)
    assert handler.best == np.inf


def test_padding_in_numpys_way():
    with mx.util.np_shape(), mx.util.np_array():
        assert mx.np.pad(mx.np.ones((1, 1)), ((0, 0), (1, 1)), "constant").asnumpy().tolist() == [[0, 1, 0]]


def test_numpy_integers_as_sizes(tmp_path):
    net = seeded(nn.Dense(np.int64(3)), images())
    net.hybridize()
    assert net(images()).shape == (2, 3)
    (tmp_path / "rows.csv").write_text("1,2\n3,4\n")
    rows = mx.io.CSVIter(data_csv=str(tmp_path / "rows.csv"), data_shape=(np.int64(2),), batch_size=2)
    assert rows.next().data[0].shape == (2, 2)


def test_the_names_that_old_scripts_use():
    assert np.array([1.5], np.float).astype(np.int) == 1 and np.product([2, 3]) == 6
    assert np.isnan(np.NaN) and not hasattr(np, "npv")
