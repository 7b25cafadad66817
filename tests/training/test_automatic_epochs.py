"""`epochs="auto"`."""

import keras
import numpy as np
import pytest
from support import assert_same_weights, low_rank, only_on, pca_error

import keras_dbn as kd
from keras_dbn.data.rows import Rows, join
from keras_dbn.planning import training as planned

pytestmark = [only_on("tensorflow"), pytest.mark.slow]  # the search has no part that differs between backends


@pytest.fixture
def _short(monkeypatch):
    monkeypatch.setattr(planned, "_SECONDS", 1.0)


@pytest.mark.parametrize("seed", range(8))
def test_the_default_autoencoder_is_never_much_worse_than_pca(seed):
    rng = np.random.default_rng(seed)
    rows, width, code = rng.choice([100, 400, 3000]), rng.choice([8, 30]), rng.integers(1, 5)
    x = low_rank(rng, rows + 2000, width, rng.integers(1, 6), rng.choice([0.01, 0.5]))
    x *= rng.random(x.shape) < [1, 0.2][seed % 2]
    x[:rows][rng.random(rows) < [0, 0.02][seed // 2 % 2]] *= 20
    x = x * 10.0 ** rng.integers(-3, 4) + [0, 1e3][seed // 4 % 2]
    model = kd.greedy_pretrain([16, code], x[:rows], "auto", seed=0, verbose=0)
    model.fit(x[:rows], epochs="auto", verbose=0)
    assert model.reconstruction_error(x[rows:]).mean() < 1.05 * pca_error(x[:rows], x[rows:], code)


@pytest.mark.usefixtures("_short")
def test_a_curve_is_learned_far_better_than_by_pca():
    t = np.random.default_rng(0).uniform(0, 4, 600)
    x = np.column_stack([np.cos(t), np.sin(t), t / 4]) * 5
    model = kd.greedy_pretrain([32, 1], x[:400], "auto", seed=0, verbose=0)
    model.fit(x[:400], epochs="auto", verbose=0)
    assert model.reconstruction_error(x[400:]).mean() < 0.5 * pca_error(x[:400], x[400:], 1)


@pytest.mark.usefixtures("_short")
def test_bits_that_pca_rebuilds_exactly_are_rebuilt_exactly():
    x = np.tile(np.random.default_rng(0).random((200, 2)) < 0.5, 5)
    model = kd.UnrolledAutoencoder([8, 2], seed=0)
    model.fit(x, epochs="auto", verbose=0)
    assert model.reconstruction_error(x).max() < 1e-8


@pytest.mark.parametrize("epochs", [60, "auto"])
def test_an_rbm_does_not_learn_noise_by_heart(epochs):
    train, test = np.split(np.random.default_rng(0).random((1100, 100)) < 0.3, [100])
    rbm, rate = kd.RBMLayer(16, seed=0), train.mean(axis=0)
    rbm.fit(train, epochs=epochs, verbose=0)
    assert kd.likelihood.log_likelihood(rbm, test).value > np.log(np.where(test, rate, 1 - rate)).sum(1).mean() - 2


@pytest.mark.parametrize("make", [kd.RBMLayer, lambda units, seed: kd.UnrolledAutoencoder([8, units], seed=seed)])
@pytest.mark.usefixtures("briefly")
def test_it_is_seeded_resumable_and_shows_progress(bits, make, tmp_path, capsys):
    def crash(epoch, logs):
        if epoch == 9:
            raise KeyboardInterrupt

    def run(folder, *callbacks):
        model, backup = make(3, seed=0), keras.callbacks.BackupAndRestore(str(tmp_path / folder))
        model.fit(bits, epochs="auto", callbacks=[backup, *callbacks], verbose=2)
        return model

    with pytest.raises(KeyboardInterrupt):
        run("crashed", keras.callbacks.LambdaCallback(on_epoch_begin=crash))
    resumed = run("crashed")
    assert resumed.history.epoch[0] == 9
    assert_same_weights(resumed, run("whole"))
    assert "Round 2" in capsys.readouterr().out


@pytest.mark.parametrize("form", ["stream", "validation", "three rows", "own optimizer"])
@pytest.mark.usefixtures("briefly")
def test_it_takes_what_fit_takes(bits, form):
    model, x = kd.DenoisingDense(6, seed=0), bits[:3] if form == "three rows" else bits
    model.compile(keras.optimizers.Adam(0.01) if form == "own optimizer" else "auto")
    data = (lambda: iter([np.tile(x, (50, 1))])) if form == "stream" else x
    model.fit(data, epochs="auto", validation_data=x if form == "validation" else None, verbose=0)
    assert model.reconstruction_error(x).mean() < 0.5 * x.var(axis=0).sum()


def test_a_stream_holds_out_varied_rows_that_training_never_sees():
    table = Rows.from_array((np.random.default_rng(0).random((1000, 16)) < 0.1).astype("float32"))
    training, held_out = Rows(table.shape, table.read).hold_out(100, 1000, table.table, np.random.default_rng(0))
    kept, held = join(list(training.chunks())).x, held_out.table.x
    assert (len(kept) + len(held), len(np.unique(held, axis=0)) > 20) == (1000, True)
    assert not {*map(bytes, kept)} & {*map(bytes, held)}


def test_pca_is_judged_before_the_model_trains_on_the_held_out_rows(monkeypatch, capsys):
    monkeypatch.setattr(planned, "_SECONDS", 0.05)
    x = low_rank(np.random.default_rng(0), 1060, 30, 2, 1.0)
    model = kd.UnrolledAutoencoder([64, 2], seed=0)
    model.fit(x[:60], epochs="auto", verbose=2)
    assert "with the held-out rows" not in capsys.readouterr().out
    assert model.reconstruction_error(x[60:]).mean() < 1.01 * pca_error(x[:60], x[60:], 2)
