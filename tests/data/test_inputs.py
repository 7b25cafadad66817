"""Data as users hold it gives the clean result, or an error that names the cause."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import assert_same_weights, checked_on, make_rbm, only_on

import keras_dbn as kd
from keras_dbn.data import rows, stats


class Batches(keras.utils.PyDataset):
    def __init__(self, x):
        super().__init__()
        self.x = x

    def __len__(self):
        return -(-len(self.x) // 16)

    def __getitem__(self, index):
        part = self.x[16 * index : 16 * (index + 1)]
        return part, np.zeros(len(part))


def slices(data):
    return pytest.importorskip("tensorflow").data.Dataset.from_tensor_slices(data)


def loader(x):
    torch = pytest.importorskip("torch")
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(x), torch.zeros(len(x))), 16)


def mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


FORMS = {
    "float64": lambda x, _: x.astype("float64"),
    "big-endian": lambda x, _: x.astype(">f4"),
    "uint8": lambda x, _: x.astype("uint8"),
    "bool": lambda x, _: x.astype(bool),
    "column-major": lambda x, _: np.asfortranarray(x),
    "list": lambda x, _: x.tolist(),
    "images": lambda x, _: x.reshape(-1, 3, 4),
    "tensor": lambda x, _: keras.ops.convert_to_tensor(x),
    "frame": lambda x, _: pd.DataFrame(x, index=range(60, 0, -1)).astype({0: bool, 1: "Int64"}),
    "memory map": mapped,
    "csr": lambda x, _: scipy.sparse.csr_matrix(x),
    "coo": lambda x, _: scipy.sparse.coo_array(x),
    "PyDataset": lambda x, _: Batches(x),
    "function": lambda x, _: lambda: iter(np.split(x, [5, 40])),
    "DataLoader": lambda x, _: loader(x),
    "tf.data": lambda x, _: slices(x).batch(16),
    "tf.data unbatched": lambda x, _: slices(x),
    "tf.data text labels": lambda x, _: slices((x, ["a"] * 60)).batch(16),
    "tf.data unknown length": lambda x, _: slices(x).filter(lambda row: True).batch(16),
    "tf.data fixed batches": lambda x, _: slices((x, np.arange(60))).batch(20, drop_remainder=True),
    "tfds style": lambda x, _: slices({"image": x.reshape(-1, 3, 4, 1).astype("uint8"), "label": np.arange(60)}),
}


def trained(x, **options):
    rbm = kd.RBMLayer(4, seed=0)
    rbm.fit(x, **({"batch_size": 32, "epochs": 2, "shuffle": False, "verbose": 0} | options))
    return rbm


@pytest.mark.slow
@checked_on("tensorflow", "torch")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(bits, form, tmp_path):
    data, clean = FORMS[form](bits, tmp_path), trained(bits)
    rbm = trained(data)
    assert_same_weights(rbm, clean, 1e-6)
    np.testing.assert_allclose(clean.predict(data), clean.predict(bits), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("jit", [pytest.param(True, marks=only_on("tensorflow", "jax")), False])
def test_streaming_a_sparse_matrix_equals_holding_it_dense(bits, monkeypatch, jit):
    def pretrained(x):
        layers = [kd.RBMLayer(6), kd.DenoisingDense(3)]
        for layer in layers:
            layer.compile(jit_compile=jit, steps_per_execution=2)
        return kd.greedy_pretrain(layers, x, 2, batch_size=16, seed=0, verbose=0)

    held = pretrained(bits)
    monkeypatch.setattr(rows, "RESIDENT_BYTES", 0)
    assert_same_weights(pretrained(scipy.sparse.csr_array(bits)), held, 1e-5)


@pytest.mark.slow
def test_upper_layers_read_the_stream_again(bits):
    passes = []

    def batches():
        passes.append(1)
        return iter(np.split(bits, 3))

    kd.greedy_pretrain([kd.RBMLayer(4), kd.RBMLayer(2)], batches, epochs=[1, 6], verbose=0)
    assert len(passes) >= 7


def test_an_endless_dataset_needs_a_step_count(bits):
    endless = slices(bits).repeat().batch(20)
    with pytest.raises(ValueError, match="steps_per_epoch"):
        kd.RBMLayer(2).fit(endless)
    rbm = trained(endless, steps_per_epoch=4, validation_data=endless, validation_steps=2)
    assert int(rbm.optimizer.iterations.numpy()) == 8


def test_an_ambiguous_dataset_is_refused_until_the_shape_is_known(bits):
    ambiguous, rbm = slices(bits.reshape(-1, 3, 4)), kd.RBMLayer(2)
    with pytest.raises(ValueError, match="single rows or batches of 3"):
        rbm.fit(ambiguous)
    rbm.build((None, 3, 4))
    assert rbm.predict(ambiguous).shape == (60, 2)


def spoiled(x, value):
    x = x.copy()
    x[50, 7] = value
    return x


BAD = {
    "pixels": (lambda x: x * 255, r"from 0 to 255.*divide 8-bit pixels by 255"),
    "spins": (lambda x: 2 * x - 1, r"from -1 to 1.*spin"),
    "nan": (lambda x: spoiled(x, np.nan), "NaN in feature 7.*Remove"),
    "masked": (lambda x: np.ma.masked_invalid(spoiled(x, np.inf)), "NaN in feature 7"),
    "infinity": (lambda x: spoiled(x, np.inf), "infinity.*feature 7"),
    "empty": (lambda x: x[:0], "empty"),
    "empty stream": (lambda x: lambda: iter([]), "empty"),
    "one row": (lambda x: x[0], r"x\[None\]"),
    "width": (lambda x: x[:, :11], r"12 features.*\(11,\)"),
    "ragged": (lambda x: [[0, 1], [0]], "rows of one shape"),
    "text column": (lambda x: pd.DataFrame(x).assign(city="Oslo"), "not numbers.*city"),
    "complex": (lambda x: x * 1j, "real numbers"),
    "path": (lambda x: "data.npy", "datasets.load"),
    "generator": (lambda x: iter([x]), "only once"),
    "nan deep in a stream": (lambda x: Batches(spoiled(x, np.nan)), "NaN"),
}


@pytest.mark.parametrize("fault", BAD)
def test_bad_data_is_named_and_changes_nothing(bits, fault):
    spoil, message = BAD[fault]
    rbm = make_rbm(12, 3)
    before = rbm.get_weights()
    for train in (rbm.fit, kd.UnrolledAutoencoder([rbm]).fit, lambda x: kd.greedy_pretrain([rbm], x)):
        with pytest.raises(ValueError, match=message):
            train(spoil(bits))
    assert_same_weights(rbm, before)


def test_a_batch_that_goes_bad_later_stops_training(bits):
    good = []
    keep = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: good.append(rbm.get_weights()))
    rbm = kd.RBMLayer(3)
    with pytest.raises(ValueError, match="from 0 to 3"):
        rbm.fit(lambda: iter([spoiled(bits, 3) if good else bits]), epochs=3, callbacks=[keep], verbose=0)
    assert_same_weights(rbm, good[0])


def test_a_wrapped_generator_is_not_silently_exhausted(bits):
    once = iter(np.split(bits, 3))
    with pytest.raises(ValueError, match="no rows when it was read again"):
        kd.RBMLayer(3).fit(lambda: once, verbose=0)


def test_inference_refuses_unscaled_or_transposed_input(bits):
    rbm = kd.RBMLayer(3)
    rbm.build((None, 3, 4))
    assert rbm.reconstruct(bits + 0.3).shape == (60, 3, 4)
    for x, message in [(bits * 255, "255"), (bits.reshape(-1, 4, 3), r"shape \(3, 4\)")]:
        with pytest.raises(ValueError, match=message):
            rbm.predict(x)


@pytest.mark.parametrize("weight", [np.ones(5), -np.ones(60), np.full(60, np.nan), np.zeros(60)])
def test_bad_weights_are_refused(bits, weight):
    with pytest.raises(ValueError, match="sample_weight"):
        kd.RBMLayer(3).fit(bits, sample_weight=weight)


@pytest.mark.parametrize("seed", range(5))
def test_rechunking_and_the_survey_keep_every_row(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x, weight = rng.normal(1e4, 1, (57, 3)), rng.random(57)
    whole = rows.Chunk(x, None, weight)
    pieces = [whole.select(part) for part in np.split(np.arange(57), np.sort(rng.integers(57, size=6)))]
    monkeypatch.setattr(rows, "_CHUNK_VALUES", 3 * int(rng.integers(1, 20)))
    stream = rows.Rows((3,), lambda size, _: rows.rechunk(pieces, size))
    np.testing.assert_array_equal(rows.join(list(stream.chunks())).x, x)
    found = stats.stats_of(stream)
    np.testing.assert_allclose(found.mean, np.average(x, 0, weight))
    np.testing.assert_allclose(found.std**2, np.cov(x.T, aweights=weight, bias=True).diagonal())


@pytest.mark.slow
def test_the_target_not_the_noisy_input_chooses_the_units(bits):
    model = kd.UnrolledAutoencoder([3])
    model.fit(bits + np.random.default_rng(0).normal(0, 0.3, bits.shape), bits, verbose=0)
    assert model.input_units == kd.units.Bernoulli()


def test_predict_with_progress_reads_and_checks_the_same(bits, capsys):
    rbm = make_rbm(12, 3)
    np.testing.assert_allclose(rbm.predict(Batches(bits), verbose=1, steps=2), rbm.predict(bits[:32]), atol=1e-6)
    assert "step" in capsys.readouterr().out
    with pytest.raises(ValueError, match="255"):
        rbm.predict(bits * 255, verbose=1)
