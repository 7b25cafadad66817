"""A full disk, a stale backup or an interruption loses nothing, and is never passed over."""

import errno
import os

import h5py
import keras
import numpy as np
import pytest
from support import assert_same_weights, checked_on, make_rbm

import keras_dbn as kd
from keras_dbn import cli


def interrupt(*_, **__):
    raise KeyboardInterrupt


def interrupted_run(job, x, folder, fails=False):
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: fails and epoch and interrupt())
    options = {"callbacks": [keras.callbacks.BackupAndRestore(str(folder)), stop], "verbose": 0}
    if job == "pretraining":
        return kd.greedy_pretrain([3], x, 2, seed=0, **options)
    rbm = kd.RBMLayer(3, seed=0)
    rbm.fit(x, epochs=2, **options)
    return rbm


@pytest.mark.slow
@checked_on("tensorflow", "torch")
@pytest.mark.parametrize("job", ["fit", "pretraining"])
@pytest.mark.parametrize("form", [np.asarray, lambda x: lambda: iter([x])], ids=["array", "stream"])
def test_a_backup_resumes_only_on_its_own_data(bits, job, form, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        interrupted_run(job, form(bits), tmp_path / "backup", fails=True)
    for other in (1 - bits, bits[:, :6], np.roll(bits, 1, axis=1)):
        with pytest.raises(ValueError, match="backup of a run on other data"):
            interrupted_run(job, form(other), tmp_path / "backup")
    assert_same_weights(*(interrupted_run(job, form(bits), tmp_path / name) for name in ("backup", "fresh")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("method", "name"), [("save", "new.keras"), ("save_weights", "new.weights.h5")])
def test_a_full_disk_leaves_no_new_file(method, name, tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(h5py.Group, "create_dataset", full)
    with pytest.raises(OSError, match="No space"):
        getattr(make_rbm(4, 2), method)(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("job", [[], ["impute"]])
def test_the_command_checks_out_first_and_ends_an_interruption_with_one_line(job, tmp_path, monkeypatch, capsys):
    table = tmp_path / "table.csv"
    table.write_text("a,b\n" + "".join(f"{n % 7},{n % 3}\n" for n in range(30)))
    arguments = [*job, *([] if job else ["--data"]), str(table), "--out"]
    monkeypatch.setattr(kd.models.Fitter, "prepare", interrupt)
    for unwritable in [table / "inside" / "out.csv", *(["/proc/out.csv"] if os.path.isdir("/proc") else [])]:
        assert cli.main([*arguments, str(unwritable)]) == 1
        assert capsys.readouterr().err.startswith("keras-dbn: Cannot write to")
    assert cli.main([*arguments, str(tmp_path / "out.csv")]) == 130
    assert (capsys.readouterr().err, list(tmp_path.iterdir())) == ("keras-dbn: interrupted\n", [table])
