"""`muster shim`, the commands that it puts on PATH, and deepspeed.launcher.runner."""

import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from launcher_jobs import MUSTER, PATIENCE_S, Job, environment, muster, write_script
from muster.shim import runner

FIND = (
    "import importlib.metadata as m, importlib.util as u\n"
    "print(m.version('deepspeed'), u.find_spec('deepspeed').origin)"
)


@pytest.fixture
def env(tmp_path):
    """Has a DeepSpeed of its own, on PYTHONPATH and PATH."""
    real = tmp_path / "real"
    for name, text in {
        "deepspeed/__init__.py": "",
        "deepspeed-1.0.dist-info/METADATA": "Name: deepspeed\nVersion: 1.0\n",
        "bin/deepspeed": "#!/bin/sh\necho real\n",
    }.items():
        (real / name).parent.mkdir(parents=True)
        (real / name).write_text(text)
        (real / name).chmod(0o755)
    path = f"{real}/bin:/usr/bin:/bin"
    return environment(PYTHONPATH=real, PATH=path, MUSTER_HOME=tmp_path / "it's $HOME")


def shim(env, *words, **options):
    result = muster("shim", *words, env=env, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def find_folder(env):
    return Path(shim(env, "printenv", "PYTHONPATH").split(":")[0])


def test_the_shim_is_on_only_where_it_is_asked_for(env):
    folder = find_folder(env)
    assert (
        shim(env, sys.executable, "-c", FIND) == f"0.19.6+muster {folder}/deepspeed/__init__.py\n"
    )
    plain = muster("run", "--no-label", "--no-python", sys.executable, "-c", FIND, env=env)
    assert plain.stdout == f"1.0 {env['PYTHONPATH']}/deepspeed/__init__.py\n"
    assert muster("run", "--no-label", "--no-python", "deepspeed", env=env).stdout == "real\n"


def test_the_exports_can_be_taken_twice(env):
    take = f'eval "$({shlex.quote(MUSTER)} shim)"'
    line = f"{take}; {take}; printenv PYTHONPATH PATH"
    folder = find_folder(env)
    assert muster("-c", line, program="/bin/sh", env=env).stdout.splitlines() == [
        f"{folder}:{env['PYTHONPATH']}",
        f"{folder}/bin:{env['PATH']}",
    ]


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("deepspeed --num_gpus 1", ["--local_rank=0"]),
        ("ds --no_local_rank", []),
        ("torchrun --nnodes 1 --node_rank 0 --nproc_per_node 1 --master_addr 127.0.0.1", []),
    ],
)
def test_launchers_lead_to_muster(env, tmp_path, command, arguments):
    script = write_script(tmp_path, f"{FIND}\nsay(sys.argv[1:])")
    lines = shim(env, *command.split(), script, "a b", cwd=tmp_path).splitlines()
    assert lines[0].startswith("[rank 0] 0.19.6+muster ")
    assert lines[1] == f"[rank 0] {[*arguments, 'a b']}"


def test_ds_report(env):
    heading, table = shim(env, "ds_report").split("\n\n")
    assert heading.startswith(f"{muster('--version').stdout.strip()} is standing in for DeepSpeed")
    rows = dict(line.split(maxsplit=1) for line in table.splitlines())
    assert rows["cpu_adam"].startswith("built in")
    assert rows["utils"].startswith("unnecessary")
    assert rows["evoformer_attn"].startswith("absent")
    assert shim(env, "ds_report", "--hide_operator_status") == heading + "\n"


def test_the_command_gives_the_status(env, tmp_path):
    assert muster("shim", "sh", "-c", "exit 7", env=env).returncode == 7
    result = muster("shim", write_script(tmp_path, ""), env=env, cwd=tmp_path)
    assert result.returncode == 127
    assert "muster shim python job.py" in result.stderr


def test_a_damaged_folder_is_mended_by_many_at_once(env):
    folder = find_folder(env)
    whole = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    shutil.rmtree(folder / "bin")
    (folder / "deepspeed/__init__.py").write_text("")
    rivals = [subprocess.Popen([MUSTER, "shim", "true"], env=env) for _ in range(8)]
    assert [rival.wait(PATIENCE_S) for rival in rivals] == [0] * 8
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == whole


def test_a_folder_that_others_can_write_is_passed_over(env, tmp_path):
    find_folder(env).chmod(0o777)
    assert find_folder(env | {"TMPDIR": str(tmp_path)}).parent == tmp_path


def test_a_muster_that_has_gone_does_not_let_the_real_command_through(env, tmp_path):
    copy = shutil.copy(MUSTER, tmp_path / "muster")
    line = f"rm {shlex.quote(str(copy))}; deepspeed"
    result = muster("shim", "sh", "-c", line, program=copy, env=env)
    assert (result.returncode, result.stdout) == (127, "")
    assert "muster stands in for deepspeed here, but has been moved" in result.stderr


def test_the_runner_reads_hostfiles(tmp_path):
    path = tmp_path / "hosts"
    assert runner.fetch_hostfile(path) is None
    path.write_bytes(b"\xef\xbb\xbf# GPUs\r\nw1 slots=3\r\nw0 slots=1 max_slots=2\r\n")
    pool = runner.fetch_hostfile(str(path))
    assert list(pool.items()) == [("w1", 3), ("w0", 1)]
    for include, exclude, expected in [
        ("", "", [("w1", [0, 1, 2]), ("w0", [0])]),
        ("w0@w1:5,0", "", [("w1", [0, 5]), ("w0", [0])]),
        ("", "w0@w1:1", [("w1", [0, 2])]),
    ]:
        assert list(runner.parse_inclusion_exclusion(pool, include, exclude).items()) == expected
    for filters, message in [(("w0", "w1"), "together"), (("w2", ""), "'w2' is not in")]:
        with pytest.raises(ValueError, match=message):
            runner.parse_inclusion_exclusion(pool, *filters)
    path.write_text("w0 slots=1\nw1\n")
    with pytest.raises(ValueError, match="'w1' needs slots=N"):
        runner.fetch_hostfile(path)


def test_the_runners_main_uses_its_python_and_passes_on_signals_and_the_status(env, tmp_path):
    body = """
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(5))
        say(sys.executable, sys.argv[1:], [name for name in os.environ if "CALLER" in name])
        stay()
    """
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@" own\n')
    python.chmod(0o755)
    words = ["--num_gpus", "1", write_script(tmp_path, body), "a b"]
    deepy = (
        "import sys, deepspeed.launcher.runner\n"
        f"sys.executable = {str(python)!r}\n"
        f"deepspeed.launcher.runner.main({words})"
    )
    del env["PYTHON_EXEC"]
    with Job([MUSTER, "shim", sys.executable, "-c", deepy], cwd=tmp_path, env=env) as job:
        try:
            line = job.output.until("\n")
            job.send_signal(signal.SIGUSR1)
            assert job.finish()[0] == 5
        finally:
            (tmp_path / "release").touch()
    assert line == f"[rank 0] {sys.executable} ['--local_rank=0', 'a b', 'own'] []"
