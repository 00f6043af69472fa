"""Symbols, executors and Module."""

import os

import numpy as np
import pytest

from testkit.mxnet.live import (
    OWN_BACKEND,
    VERSION_1,
    array,
    assert_same,
    assert_serves,
    model_of,
    mx,
    only_version_1,
    runs_in_dnnlfuse,
)

SHAPE = (2, 3, 6, 6)


@pytest.fixture(autouse=True)
def _unfused_oracle(monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")


@pytest.fixture(params=["optimize_for", "the variable"])
def choose(request, monkeypatch):
    def choose(symbol):
        if request.param == "optimize_for":
            return symbol.optimize_for("DNNLFUSE")
        monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
        return symbol

    return choose


def network():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=8, name="conv")
    x = mx.sym.Activation(mx.sym.BatchNorm(x, fix_gamma=False, name="bn"), act_type="relu")
    return mx.sym.FullyConnected(x, num_hidden=4, name="fc")


def nd(*shape, seed=0):
    return array(*shape, seed=seed).as_nd_ndarray()


def values(seed=0):
    symbol = network()
    arguments, _, states = symbol.infer_shape(data=SHAPE)
    return (
        {
            name: nd(*shape, seed=seed) / 4
            for name, shape in zip(symbol.list_arguments(), arguments, strict=True)
        },
        {
            name: nd(*shape, seed=seed).abs() + 0.5
            for name, shape in zip(symbol.list_auxiliary_states(), states, strict=True)
        },
    )


def bind(symbol, **options):
    arguments, states = values()
    return (symbol.bind if VERSION_1 else symbol._bind)(mx.cpu(), arguments, aux_states=states, **options)


def simple_bind(symbol):
    executor = (symbol.simple_bind if VERSION_1 else symbol._simple_bind)(mx.cpu(), "null", data=SHAPE)
    executor.copy_params_from(*values())
    return executor


@pytest.mark.parametrize("make", [bind, simple_bind])
def test_an_executor_sees_every_argument_change(choose, make):
    plain = make(network())
    executor = make(choose(network()))
    assert_serves(executor.forward, plain.forward)
    model = model_of(executor)
    assert model.input_names == ["data"]
    for each in (executor, plain):
        each.forward(data=nd(*SHAPE, seed=1))
    assert_same(executor.outputs, plain.outputs)
    assert model_of(executor) is model
    for name in ("data", "fc_weight", "bn_gamma", "bn_moving_mean"):
        for each in (executor, plain):
            (each.arg_dict | each.aux_dict)[name][:] = 0.3
        assert_serves(executor.forward, plain.forward)


def test_an_executor_with_gradients_infers_with_us_and_its_backward_is_mxnets(choose):
    def with_gradients(symbol):
        return bind(symbol, args_grad={"fc_weight": nd(4, 128)}, grad_req={"fc_weight": "write"})

    plain, executor = with_gradients(network()), with_gradients(choose(network()))
    for seed, is_train in enumerate((False, True, False, False)):
        with runs_in_dnnlfuse(calls=not is_train):
            answers = [
                each.forward(is_train, data=nd(*SHAPE, seed=seed))[0].copy() for each in (executor, plain)
            ]
            for each in (executor, plain):
                each.backward([nd(2, 4)])
        assert_same(*answers)
        assert_same(executor.grad_dict["fc_weight"], plain.grad_dict["fc_weight"])


@only_version_1
def test_a_module_that_is_bound_for_training(choose):
    def outputs_and_gradients(symbol, calls):
        module, (arguments, states) = mx.mod.Module(symbol, label_names=None), values()
        module.bind([("data", SHAPE)], inputs_need_grad=True)
        module.set_params({name: x for name, x in arguments.items() if name != "data"}, states)
        with runs_in_dnnlfuse(calls):
            module.forward(mx.io.DataBatch([nd(5, *SHAPE[1:])]), is_train=False)
        outputs = module.get_outputs()[0].copy()
        module.backward([nd(5, 4)])
        return [outputs, *module.get_input_grads()]

    expected = outputs_and_gradients(network(), calls=0)
    assert_same(outputs_and_gradients(choose(network()), calls=1), expected)


def test_is_train_uses_the_batchs_statistics(choose):
    plain = bind(network())
    executor = bind(choose(network()))
    assert_same(executor.forward(is_train=True), plain.forward(is_train=True))
    assert_serves(executor.forward, plain.forward)


def test_eval(choose):
    symbol = mx.sym.relu(mx.sym.var("a") - mx.sym.var("b"))
    feeds = {"a": nd(3), "b": nd(3, seed=1)}
    expected = symbol.eval(**feeds)
    with runs_in_dnnlfuse():
        assert_same(choose(symbol).eval(**feeds), expected)


def test_the_choice_stays_with_the_new_symbol_until_another_is_made():
    symbol = network()
    chosen = (mx.sym.load_json if VERSION_1 else mx.sym.fromjson)(
        symbol.get_backend_symbol("DNNLFUSE").tojson()
    )
    assert model_of(bind(symbol)) is None
    assert model_of(bind(mx.sym.softmax(chosen)))
    assert model_of(bind(chosen.optimize_for(OWN_BACKEND))) is None


def test_a_symbol_block_of_a_chosen_symbol():
    block = mx.gluon.SymbolBlock(network().optimize_for("DNNLFUSE"), mx.sym.var("data"))
    arguments, states = values()
    for name, parameter in block.collect_params().items():
        parameter._load_init((arguments | states)[name], [mx.cpu()])
    with runs_in_dnnlfuse():
        answer = block(arguments["data"])
    assert_same(answer, bind(network()).forward()[0])


@only_version_1
def test_a_weight_in_numpys_memory_is_compared(choose):
    weight = np.zeros((4, 3), np.float32)
    arguments = {"x": nd(2, 3), "w": mx.nd.from_numpy(weight[:], zero_copy=True)}
    symbol = mx.sym.FullyConnected(mx.sym.var("x"), mx.sym.var("w"), num_hidden=4, no_bias=True)
    executor = choose(symbol).bind(mx.cpu(), arguments)
    executor.forward()
    weight[:] = 1
    assert_serves(executor.forward, lambda: [mx.nd.dot(arguments["x"], mx.nd.ones((3, 4)))])


@only_version_1
def test_an_executors_output_can_be_anothers_weight(choose):
    producer = choose(mx.sym.var("seed") * 2).bind(mx.cpu(), {"seed": nd(4, 3)})
    symbol = mx.sym.FullyConnected(mx.sym.var("x"), mx.sym.var("w"), num_hidden=4, no_bias=True)
    consumer = choose(symbol).bind(mx.cpu(), {"x": nd(2, 3), "w": producer.outputs[0]})
    for seed in range(2):
        producer.forward(seed=nd(4, 3, seed=seed))
        assert_same(consumer.forward()[0], mx.nd.dot(nd(2, 3), 2 * nd(4, 3, seed=seed).T))


@only_version_1
def test_the_callers_lists_may_change_after_binding(choose):
    arguments = [nd(3)]
    executor = choose(mx.sym.var("x") * 2).bind(mx.cpu(), arguments)
    arguments[0] = nd(3, seed=1)
    executor.forward().pop()
    assert_serves(executor.forward, lambda: [nd(3) * 2])


@only_version_1
def test_a_reshaped_executor_shares_the_parameters(choose):
    first = bind(choose(network()))
    second = first.reshape(data=(1, *SHAPE[1:]))
    before = second.forward()[0].copy()
    second.arg_dict["fc_bias"] += 1
    assert_serves(second.forward, lambda: [before + 1])
    assert_same(first.forward()[0][:1], before + 1)


@only_version_1
def test_a_monitor_sees_inner_results(choose):
    executor, seen = bind(choose(network())), []
    executor.set_monitor_callback(lambda name, _: seen.append(name))
    executor.forward()[0].wait_to_read()
    assert b"bn_output" in seen
    assert model_of(executor) is None


@only_version_1
def test_module_predicts_reshapes_and_takes_new_parameters(choose):
    def module(symbol):
        made = mx.mod.Module(symbol)
        made.bind([("data", SHAPE)], [("softmax_label", SHAPE[:1])], for_training=False)
        return made

    head = mx.sym.SoftmaxOutput(network(), name="softmax")
    ours = module(choose(head))
    batches = mx.io.NDArrayIter(nd(5, *SHAPE[1:]), batch_size=2)
    for seed in range(2):
        arguments, states = values(seed)
        del arguments["data"]
        ours.set_params(arguments, states)
        with runs_in_dnnlfuse(3):
            answer = ours.predict(batches)
        expected = mx.nd.concat(*(unfused(batch.data[0], seed) for batch in restarted(batches)), dim=0)[:5]
        assert_same(answer, expected)
    model = model_of(ours)
    with runs_in_dnnlfuse():
        ours.forward(mx.io.DataBatch([nd(7, *SHAPE[1:])], [nd(7)]))
    assert_same(ours.get_outputs()[0], unfused(nd(7, *SHAPE[1:]), seed))
    assert model_of(ours) is model


def unfused(data, seed):
    named = {**values(seed)[0], **values(seed)[1]}
    x = mx.nd.Convolution(data, named["conv_weight"], named["conv_bias"], kernel=(3, 3), num_filter=8)
    statistics = (named[f"bn_{name}"] for name in ("gamma", "beta", "moving_mean", "moving_var"))
    x = mx.nd.BatchNorm(x, *statistics, fix_gamma=False).relu()
    return mx.nd.FullyConnected(x, named["fc_weight"], named["fc_bias"], num_hidden=4).softmax()


def restarted(batches):
    batches.reset()
    return batches


@only_version_1
def test_module_fits_under_the_variable(monkeypatch):
    def fitted():
        module = mx.mod.Module(mx.sym.SoftmaxOutput(network(), name="softmax"))
        arguments, states = values()
        del arguments["data"]
        batches = mx.io.NDArrayIter(nd(4, *SHAPE[1:]), mx.nd.arange(4), batch_size=2)
        module.fit(batches, num_epoch=2, arg_params=arguments, aux_params=states)
        return module.predict(batches)

    expected = fitted()
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "DNNLFUSE")
    assert_same(fitted(), expected)
    assert os.environ["MXNET_SUBGRAPH_BACKEND"] == "DNNLFUSE"
