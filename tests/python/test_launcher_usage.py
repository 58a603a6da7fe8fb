"""The program's flags and messages, and what a rank is started with."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

from launcher_jobs import MUSTER, environment, muster, run, start, write_script

SHOW_VARIABLES = """
import json
with open(f"rank{RANK}.json", "w") as file: json.dump(dict(os.environ), file)
"""


def read_variables(folder, n=2):
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(n)]


def test_help_and_version():
    assert re.fullmatch(r"muster \d+\.\d+\.\d+\n", muster("--version").stdout)
    assert "run " in muster("--help").stdout
    result = muster("run", "-h")
    assert result.returncode == 0
    assert "-n, --nproc-per-node" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no command"),
        ("rnu", "did you mean run?"),
        ("job.py", "did you mean 'muster run job.py'?"),
        ("--verison", "did you mean --version?"),
        ("run", "no script"),
        ("run -n", "-n needs a value"),
        ("run -n job.py", "is 'job.py'; use a number from 1 to 1024"),
        ("run -n 0 job.py", "is '0'"),
        ("run -n -1 job.py", "is '-1'"),
        ("run -n 2x job.py", "is '2x'"),
        ("run -n 4294967298 job.py", "is '4294967298'"),
        ("run -n gpu job.py", "no NVIDIA or AMD GPU is visible"),
        ("run --nproc-per-nod 2 job.py", "did you mean --nproc-per-node?"),
        ("run --nproc 2 job.py", "did you mean --nproc-per-node?"),
        ("run --nnodes 2 job.py", "does not know the other nodes"),
        ("run --nnodes 1:4 job.py", "cannot grow or shrink"),
        ("run --nnodes 2 --node-rank 2 job.py", "use a number from 0 to 1"),
        ("run --nnodes 2 --standalone job.py", "--standalone uses one node"),
        ("run --nnodes 2 --rdzv-endpoint :1 job.py", "use HOST:PORT"),
        ("run --nnodes 2 --rdzv-endpoint [::1]x job.py", "use HOST:PORT"),
        ("run --rdzv-conf is_host=1 job.py", "'is_host=1' in torchrun's --rdzv-conf"),
        ("run --rdzv_backend=etcd job.py", "--rdzv-backend is 'etcd'"),
        ("run --redirects 3 --tee 1 job.py", "torchrun's --redirects is not supported"),
        ("run --local-ranks-filter 0;1 job.py", "between commas"),
        ("run --hang-timeout nan job.py", "--hang-timeout is 'nan'"),
        ("run --include a job.py", "--include needs --hostfile"),
        ("run --container-args=--nv job.py", "needs an image"),
        ("run --report no/report.json job.py", "cannot write --report 'no/report.json'"),
        ("run --log-dir job.py job.py", "cannot write a log in --log-dir 'job.py'"),
        ("status a b", "one run too many"),
        ("run --node_rank=1 job.py", "--node-rank is '1'"),
        ("run --master-port 65536 job.py", "--master-port is '65536'"),
        ("run --master-addr= job.py", "--master-addr is ''"),
        ("run --shutdown-timeout soon job.py", "--shutdown-timeout is 'soon'"),
        ("run --standalone=1 job.py", "--standalone takes no value"),
        ("run -m --no-python job.py", "leave one out"),
        ("run --logs_specs=x job.py", "torchrun's --logs_specs is not supported"),
        ("run -n 4 missing.py", "cannot read the script 'missing.py': No such file"),
        ("run -n 4 .", "a folder with no __main__.py"),
        ("run -n 4 pipe.py", "'pipe.py' is a pipe"),
        ("run -n 4 env", "add --no-python"),
        ("run -n 4 --no-python missing-program", "'missing-program' is not on PATH"),
        ("run -n 4 --no-python ./job.py", "Permission denied"),
        ("run \x1b[2J.py", r"'\x1b[2J.py'"),
    ],
)
def test_wrong_usage_gets_one_message(tmp_path, words, message):
    write_script(tmp_path, "say('ran')")
    os.mkfifo(tmp_path / "pipe.py")
    no_gpus = environment(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    result = muster(*words.split(), cwd=tmp_path, env=no_gpus)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("error:") == 1
    assert message in result.stderr


def test_a_missing_interpreter_gets_one_message(tmp_path):
    for changes, message in [
        ({"PYTHON_EXEC": tmp_path / "python"}, "cannot run PYTHON_EXEC's interpreter"),
        ({"PYTHON_EXEC": None, "PATH": tmp_path}, "neither python3 nor python is on PATH"),
    ]:
        program = shutil.copy(MUSTER, tmp_path)
        result = run(tmp_path, "", program=program, env=environment(**changes))
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert message in result.stderr


@pytest.mark.parametrize(
    ("contents", "message"), [("#!/missing\n", "interpreter that it names"), ("ls\n", "with #!")]
)
def test_a_program_that_cannot_start_gets_one_message(tmp_path, contents, message):
    program = tmp_path / "program"
    program.write_text(contents)
    program.chmod(0o755)
    result = muster("run", "-n", 4, "--no-python", program)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


def test_the_variables_are_torchruns(tmp_path):
    clean = environment(OMP_NUM_THREADS=None, TORCH_NCCL_ASYNC_ERROR_HANDLING=None, RANK=7)
    assert run(tmp_path, SHOW_VARIABLES, env=clean).returncode == 0
    ours = read_variables(tmp_path)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={ours[0]['MASTER_PORT']}"]
    subprocess.run([*torchrun, *meeting, "job.py"], cwd=tmp_path, env=clean, check=True)

    contract = re.compile(r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE|NAME)|MASTER_.*|OMP_NUM_THREADS")
    for mine, theirs in zip(ours, read_variables(tmp_path), strict=True):
        names = [name for name in theirs if contract.fullmatch(name)]
        names += ["TORCH_NCCL_ASYNC_ERROR_HANDLING"]
        names += ["TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"]
        assert len(names) >= 15
        assert {name: mine.get(name) for name in names} == {name: theirs[name] for name in names}
        assert mine["TORCHELASTIC_RUN_ID"] == ours[0]["TORCHELASTIC_RUN_ID"]
        assert mine["TORCHELASTIC_USE_AGENT_STORE"] == "False"


def test_every_flag_of_torchrun_is_known():
    from torch.distributed.run import get_args_parser

    for flag in get_args_parser()._option_string_actions:
        assert "unknown flag" not in muster("run", flag).stderr


def test_a_line_written_for_torchrun(tmp_path):
    flags = "--rdzv_backend c10d --rdzv_endpoint=localhost:0 --local-ranks-filter 1 --role rank"
    flags += " --tee 3 --rdzv-id 7 --monitor-interval 0.1 --start-method spawn --debug"
    names = ["ROLE_NAME", "TORCHELASTIC_RUN_ID", "CUDA_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL"]
    result = run(tmp_path, f"say(RANK, *map(os.getenv, {names}))", *flags.split(), n=3)
    assert result.stdout == "1 rank 7 1 3\n"


def test_a_launcher_inside_a_rank_is_refused(tmp_path):
    result = run(tmp_path, f"sys.exit(subprocess.call([{MUSTER!r}, 'run', 'job.py']))")
    assert result.returncode == 2
    assert "was started inside rank" in result.stderr


def test_a_console_script_is_seen_as_python(tmp_path):
    program = tmp_path / "tool"
    program.write_text(f"#!{sys.executable}\nraise ValueError('seen')\n")
    program.chmod(0o755)
    assert "raised ValueError: seen" in muster("run", "-n", 1, "--no-python", program).stderr


def test_status_chooses_among_runs_and_forgets_killed_ones(tmp_path):
    env = environment(MUSTER_HOME=tmp_path / "home")
    assert "no job of yours is running" in muster("status", env=env).stderr
    body = "say(os.environ['MUSTER_RUN']); stay()"
    with start(tmp_path, body, n=1, env=env) as first:
        (run_id,) = first.output.lines(1)
        with start(tmp_path, body, n=1, env=env) as second:
            second.output.lines(1)
            choice = muster("status", env=env)
            assert (choice.returncode, run_id in choice.stderr) == (2, True)
            assert muster("status", run_id, env=env).stdout.startswith(f"run {run_id}: job.py")
        assert json.loads(muster("status", "--json", env=env).stdout)["run"] == run_id
        assert len(list((tmp_path / "home/runs").iterdir())) == 1


def test_a_job_runs_where_no_ticket_can_be_filed(tmp_path):
    result = run(tmp_path, "say('ran')", n=1, env=environment(MUSTER_HOME="/dev/null/home"))
    assert (result.stdout, result.stderr) == ("ran\n", "")


@pytest.mark.parametrize(("n", "given", "expected"), [(1, None, None), (2, "3", "3")])
def test_the_thread_count_is_set_only_for_several_ranks(tmp_path, n, given, expected):
    run(tmp_path, SHOW_VARIABLES, n=n, env=environment(OMP_NUM_THREADS=given))
    assert read_variables(tmp_path, n)[0].get("OMP_NUM_THREADS") == expected


@pytest.mark.parametrize(
    ("flags", "n"),
    [
        ("", 1),
        ("-n3", 3),
        ("--nproc_per_node=3 --nnodes=1:1 --node_rank 0 --standalone --", 3),
        ("--nproc-per-node cpu", len(os.sched_getaffinity(0))),
        ("--nproc-per-node auto", len(os.sched_getaffinity(0))),
    ],
)
def test_counting_ranks_without_gpus(flags, n):
    no_gpus = environment(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    result = muster(
        "run", "--no_label", "--no_python", *flags.split(), "printenv", "RANK", env=no_gpus
    )
    assert sorted(map(int, result.stdout.split())) == list(range(n))


@pytest.mark.parametrize("script", [["job.py"], ["-m", "job"], ["--", "-job.py"]])
def test_arguments_arrive_unchanged(tmp_path, script):
    write_script(tmp_path, "say(__name__, sys.stdout.write_through, sys.argv[1:])")
    shutil.copy(tmp_path / "job.py", tmp_path / "-job.py")
    arguments = ["-n", "5", "--help", "", "a b", "$HOME", "'\"", "x\ny", "--"]
    result = muster("run", "-n", 1, "--no-label", *script, *arguments, cwd=tmp_path)
    assert result.stdout == f"__main__ True {arguments}\n"


@pytest.mark.parametrize(
    ("marker", "chosen", "expected"),
    [
        ("pyvenv.cfg", None, "beside"),
        ("conda-meta", None, "beside"),
        ("share", None, "active"),
        ("pyvenv.cfg", "python3", "active"),
    ],
)
def test_the_choice_of_python(tmp_path, marker, chosen, expected):
    for name, path in [("beside", "prefix/bin/python"), ("active", "active/python3")]:
        python = tmp_path / path
        python.parent.mkdir(parents=True)
        python.write_text(f"#!/bin/sh\necho {name}\n")
        python.chmod(0o755)
    (tmp_path / "prefix" / marker).touch()
    link = tmp_path / "muster"
    link.symlink_to(shutil.copy(MUSTER, tmp_path / "prefix/bin"))
    env = environment(PYTHON_EXEC=chosen, PATH=tmp_path / "active")
    assert run(tmp_path, "", n=1, program=link, env=env).stdout == f"{expected}\n"


@pytest.mark.parametrize("has_own", [False, True])
def test_the_script_sees_the_users_python_path(tmp_path, has_own):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("import sys; sys.customized = True")
    (tmp_path / "scratch").mkdir()
    env = environment(PYTHONPATH=tmp_path / "own" if has_own else None, TMPDIR="scratch//", RANK=0)
    body = "say(os.environ.get('PYTHONPATH'), sys.path, hasattr(sys, 'customized'))"
    result = run(tmp_path, body, n=1, env=env)
    bare = subprocess.check_output([sys.executable, "job.py"], cwd=tmp_path, env=env, text=True)
    assert (result.stdout, result.stderr) == (bare, "")
    assert bare.endswith(f"{has_own}\n")
    assert not any((tmp_path / "scratch").glob("muster-??????"))


def test_the_port_is_held_before_rank_0_listens(tmp_path):
    with start(tmp_path, "say(os.environ['MASTER_PORT']); stay()", n=1) as job:
        (port,) = job.output.lines(1)
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", int(port)))
        second = muster("run", "--master-port", port, "--no-python", "true")
        assert second.returncode == 1
        assert second.stderr.startswith(f"error[port-in-use]: cannot use port {port}")


def test_a_given_port_must_be_free():
    show = ["--no-label", "--no-python", "printenv", "MASTER_ADDR", "MASTER_PORT"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        flags = ["run", "-n", 1, "--master_addr", "localhost", "--master_port", port]
        assert "error[port-in-use]" in muster(*flags, *show).stderr
        assert muster(*flags, "--standalone", *show).stdout.startswith("127.0.0.1\n")
    assert muster(*flags, *show).stdout == f"localhost\n{port}\n"
