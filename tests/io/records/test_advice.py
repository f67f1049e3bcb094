"""The first error is the tutorial: the command that it shows must run."""

import shlex

import pytest

import rpx_xr as rx
from rpx_xr.cli import main
from rpx_xr.protocol.options import flag_words


def first_error(*arguments, **options):
    with pytest.raises(rx.RpxError) as caught:
        rx.read(*arguments, **options)
    return str(caught.value)


def suggested(message):
    return shlex.split(message.rpartition("Try: rpx-xr ")[2])


def test_a_folder_gets_all_that_is_missing_and_a_command(write, tmp_path):
    for model in ("small net", "large"):
        for language in ("en", "de"):
            rows = [{"doc_id": n, "prompt": "Why? " * 50, "score": n % 3 / 2} for n in range(9)]
            write(f"logs/{model}/samples_{language}.jsonl", rows)
    write("logs/config.json", '{"seed": 1}')
    message = first_error(tmp_path / "logs")
    for part in ("'scene'", "'phase'", "metric", "'doc_id'", "'small net'", "'de'"):
        assert part in message
    assert "averages" not in message
    assert main([*suggested(message), "-o", str(tmp_path / "board.nc")]) == 0
    sizes = rx.read(tmp_path / "board.nc").sizes
    assert dict(sizes) == {"model": 2, "task": 1, "scene": 9, "phase": 2, "metric": 1}


@pytest.mark.parametrize(
    "row, flags",
    [
        (
            lambda n, h: {"run_id": f"{n}{h}", "p.scene": n, "p.horizon": h, "m.loss": 0.5},
            "--column scene=p.scene phase=p.horizon --metrics m.loss",
        ),
        (lambda n, h: {"name": f"set{n}/{h}", "absrel": 0.5}, "--split name={scene}/{phase}"),
        (
            lambda n, h: {"scene": n, "phase": h, "key": "f1", "value": 0.5},
            "--column metric=key value=value",
        ),
        (lambda n, h: {"seq": n, "phase": h, "IDSW": n * 7}, "--column scene=seq"),
    ],
)
def test_the_guesses(row, flags, write):
    path = write("a.csv", [row(n, horizon) for n in range(5) for horizon in ("short", "long")])
    assert suggested(first_error(path)) == ["summarize", str(path), *flags.split()]


def test_the_command_keeps_the_options_that_were_given(write):
    path = write("a.csv", [{"image": n, "phase": "a", "step": 1, "x": 0.5} for n in range(5)])
    command = suggested(first_error(path, where={"step": 1}, bounds={"x": (1, 0)}))
    assert command[2:] == ["--column", "scene=image", "--where", "step=1", "--bounds", "x=1:0"]


def test_the_command_suits_all_the_records_in_a_folder_and_only_those(write, tmp_path):
    write("runs/old.csv", "seq,lambda,psnr\nx,1,30.5\ny,2,31.5\n")
    write("runs/new.csv", "seq_name,lmbda,psnr\nx,1,32.5\ny,2,33.5\n")
    write("alone/new.csv", "seq_name,lmbda,psnr\nx,1,32.5\ny,2,33.5\n")
    write("alone/cost.csv", "gpu,hours\nh,5\n")
    for source, expected in {
        "runs": '{model}.csv" --column scene=seq_name,seq phase=lmbda,lambda --metrics psnr',
        "runs/{model}.csv": '{model}.csv" --column scene=seq_name,seq phase=lmbda,lambda --m',
        "alone": "new.csv --column scene=seq_name phase=lmbda --metrics psnr",
    }.items():
        with pytest.raises(rx.RpxError) as caught:
            rx.read(tmp_path / source)
        assert expected in str(caught.value)


@pytest.mark.parametrize("name", ["prompt_hash", "iteration", "hparams.lr", "index"])
def test_no_index_hash_or_setting_is_offered_as_a_metric_or_a_phase(name, write):
    rows = [{"doc_id": n // 2, name: n % 2 / 8, "yield": 0.5} for n in range(8)]
    message = first_error(write("a.csv", rows))
    assert "Try:" not in message
    assert f"'{name}'" in message
    assert "RPX" not in message


def test_no_command_is_offered_that_would_be_refused(write):
    rows = [{"doc_id": n // 2, "rule": "ab"[n % 2], "score": 0.5} for n in range(8)]
    assert "Try:" not in first_error(write("a.csv", rows))


def test_seeds_in_a_path_are_offered_as_seeds(write, tmp_path):
    for model in ("small", "large"):
        for seed in (1, 2):
            write(f"{model}/seed_{seed}.csv", [{"doc_id": 1, "score": 0.5}])
    assert suggested(first_error(tmp_path))[1].endswith("{model}/{seed}.csv")


@pytest.mark.parametrize("value", ["a b", "pass^2", "{a}/{b}", "it's", "a,b", "$HOME", 'say "x"!'])
def test_a_hint_is_quoted_for_windows_too(value):
    words = flag_words("wide", value)
    assert shlex.split(words) == ["--wide", value]
    assert "'" not in words.replace(value, "") or set(value) & set('$"')


def test_a_score_is_not_offered_as_the_scene(write):
    message = first_error(write("a.csv", [{"question_id": n, "score": 0.5} for n in range(4)]))
    assert "Did you mean 'score'" not in message
