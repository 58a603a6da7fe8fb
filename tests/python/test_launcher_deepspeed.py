"""`muster deepspeed` on one host. Variables and arguments are those seen under DeepSpeed 0.19.6."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from launcher_jobs import MUSTER, Job, environment, write_script
from launcher_user import User, column

SLURM = {"SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "w[0-2]"}


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path, "deepspeed")
    user.variables |= {"CUDA_VISIBLE_DEVICES": None, "OMP_NUM_THREADS": None, "PYTHONPATH": None}
    user.put("hosts", "w1 slots=2\nw0 slots=1\n")
    user.put("lone", "elsewhere slots=2\n")
    return user


def test_ranks_get_deepspeeds_variables_and_argument_and_the_shim(user):
    args = ["--num_gpus", "a b", "", "--"]
    ranks = user.observe("--num_gpus", 2, "--master_addr", "other.invalid", args=args)
    assert len(ranks) == 2
    for rank, _, variables, found in ranks:
        assert found == [f"--local_rank={rank}", *args]
        expected = (
            f"RANK={rank} LOCAL_RANK={rank} WORLD_SIZE=2 LOCAL_SIZE=2 CROSS_RANK=0 CROSS_SIZE=1 "
            "MASTER_ADDR=127.0.0.1 CUDA_VISIBLE_DEVICES=0,1"
        )
        assert dict(pair.split("=") for pair in expected.split()).items() <= variables.items()
        shim = Path(variables["PATH"].split(":")[0]).parent
        assert (shim / "deepspeed/__init__.py").exists()
        assert str(shim) in variables["PYTHONPATH"].split(":")


@pytest.mark.parametrize(
    ("flags", "given", "visible"),
    [
        ("", None, "0"),
        ("", "", "-"),
        ("", "2,3", "- -"),
        ("--num_gpus=2", "5,3,1", "5,3 5,3"),
        ("--num_gpu 2", None, "0,1 0,1"),
        ("--num-accelerators 2", None, "0,1 0,1"),
        ("-n 2", None, "0,1 0,1"),
        ("--include localhost:3,1", "0", "1,3 1,3"),
        ("-ilocalhost:1", None, "1"),
        ("-i=localhost:1 -e ''", None, "1"),
        ("--num_gpus -1 --num_nodes=-1 --node_rank -1 --master_addr= --autotuning=", None, "0"),
        ("--hostfile= --max_elastic_nodes -1 --enable_each_rank_log None", None, "0"),
        ("--no_ssh_check --comment c --account a --ssh_port 22 --force_multi -q", None, "0"),
        ("--launcher SLURM --launcher_args=-v --venv_script x --log_level debug", None, "0"),
        ("-H /dev/null --no_ssh --node_rank 0 --num_nodes 1", None, "0"),
        ("-Hlone", None, "0,1 0,1"),
        ("-H lone --include elsewhere:4,5", None, "4,5 4,5"),
        ("-H hosts --exclude w1:0@w0", None, "1"),
        ("-H hosts --num_nodes 1 --launcher openmpi", None, "0,1 0,1"),
    ],
)
def test_a_job_that_stays_here(user, flags, given, visible):
    user.put(".deepspeed_env", "not read for one host")
    ranks = user.plan(*shlex.split(flags), CUDA_VISIBLE_DEVICES=given)
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == visible
    for number, rank in enumerate(ranks):
        assert rank.host == os.uname().nodename
        assert rank.command == [sys.executable, "-u", user.script, f"--local_rank={number}"]


@pytest.mark.parametrize(
    ("flags", "hosts", "arguments", "master"),
    [
        ("-H hosts", "w1 w1 w0", "0 1 0", "w1"),
        ("-H hosts --num_gpus 1 --node_rank 0 --master_addr m", "w1 w0", "0 0", "m"),
        ("-H hosts --no_local_rank", "w1 w1 w0", "", "w1"),
        ("-H hosts --launcher mpich", "w1 w1 w0", "", "w1"),
        ("-H hosts --launcher slurm", "w0 w1 w1", "", "w0"),
        ("-H hosts --launcher slurm --no_ssh --node_rank 1", "w1 w1 w0", "0 1 0", "w1"),
        ("-H lone --force_multi", "elsewhere elsewhere", "0 1", "127.0.0.1"),
        ("-H lone --force_multi --launcher slurm", "w0 w0", "", "127.0.0.1"),
        ("--num_nodes 2 --num_gpus 1", "w0 w1", "0 0", "w0"),
        ("-i localhost:0", os.uname().nodename, "0", "127.0.0.1"),
    ],
)
def test_hosts_in_a_slurm_job(user, flags, hosts, arguments, master):
    ranks = user.plan(*flags.split(), **SLURM)
    assert " ".join(rank.host for rank in ranks) == hosts
    found = [word for rank in ranks for word in rank.command[3:]]
    assert found == [f"--local_rank={number}" for number in arguments.split()]
    assert ranks[-1].variables["MASTER_ADDR"] == master
    assert ranks[-1].variables["CROSS_SIZE"] == str(len(set(hosts.split())))


def test_a_job_that_is_sent_gets_more(user):
    user.put(".deepspeed_env", "NCCL_DEBUG=INFO\n")
    flags = ["-H", "hosts", "--launcher", "slurm", "--launcher_args", "--comment 'a b'"]
    heading = user.succeed("--dry-run", *flags, **SLURM)
    assert "srun --comment 'a b' --nodes=2" in heading
    assert "NCCL_DEBUG=INFO" in heading
    ranks = user.plan("-H", "hosts", "--launcher", "openmpi", PYTHONPATH="/mine")
    assert column(ranks, "OMPI_COMM_WORLD_LOCAL_RANK") == "0 1 0"
    assert ranks[0].variables["PYTHONPATH"].split(":")[1:] == [str(user.folder), "/mine"]


def test_the_argument_follows_a_module_or_a_program(user):
    assert user.plan("--module", args=["a"])[0].command[2:] == [
        "-m",
        "job.py",
        "--local_rank=0",
        "a",
    ]
    user.script = "echo"
    assert user.succeed("--no_python", "--no-label", args=["a"]) == "--local_rank=0 a\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--autotuning tune", "standing in for DeepSpeed, and has no --autotuning"),
        ("--elastic_training", "has no --elastic_training"),
        ("--min_elastic_nodes 1", "has no --min_elastic_nodes"),
        ("--max_elastic_nodes 2", "has no --max_elastic_nodes"),
        ("--detect_nvlink_pairs", "has no --detect_nvlink_pairs"),
        ("-H hosts --venv_script x", "has no --venv_script"),
        ("-H hosts --launcher_args=-x", "leave out --launcher_args"),
        ("-H hosts --launcher slurm", "needs a Slurm job"),
        ("-H hosts --no_ssh", "give --node_rank, from 0 to 1"),
        ("-H hosts --node_rank 1", "add --no_ssh"),
        ("-H hosts --num_nodes 3", "--num_nodes is 3, but the hostfile has 2"),
        ("-H hosts --standalone", "--standalone uses this host alone"),
        ("--num_nodes 2 --master_addr localhost", "--num_nodes is 2, but there is no hostfile"),
        ("--include w0", "the one host is localhost"),
        ("-i a -e b", "do not go together"),
        ("--num_ 2", "--num_ may be --num_gpus or --num_accelerators"),
        ("--num_gups 2", "did you mean --num_gpus?"),
        ("--dry", "unknown flag '--dry'"),
        ("--num_gpus two", "--num_gpus is 'two'"),
        ("--num_gpus 2 -n 3", "another flag for the same is '3'"),
        ("--no_python=1", "--no_python takes no value"),
        ("--launcher ray", "use pdsh, slurm, openmpi, mpich, impi or mvapich"),
        ("--log_level loud", "--log_level is 'loud'"),
        ("--bind_core_list 3-1", "is no list of cores"),
        ("--bind_core_list 4095", "names core 4095"),
    ],
)
def test_refusals(user, flags, message):
    result = user.run(*flags.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_slurm_job_must_have_the_hostfiles_nodes_and_is_not_filtered(user):
    flags = ["-H", "hosts", "--launcher", "slurm"]
    result = user.run(*flags, **SLURM | {"SLURM_JOB_NODELIST": "w0"})
    assert "the hostfile's number of hosts is 2, but the Slurm job has 1" in result.stderr
    assert "leave out --exclude" in user.run(*flags, "-e", "w1:0", **SLURM).stderr


def test_a_missing_hostfile_is_a_warning(user):
    result = user.run("--hostfile", "None", "--dry-run")
    assert (result.returncode, result.stderr.count("there is no hostfile 'None'")) == (0, 1)
    assert user.run("--hostfile", "None", "--dry-run", "--log_level=error").stderr == ""


def test_cores_are_bound_and_threads_counted(user):
    core = max(os.sched_getaffinity(0))
    flags = ["--bind_cores_to_rank", "--bind_core_list", core]
    ((_, cores, variables, _),) = user.observe(*flags, OMP_NUM_THREADS=7)
    assert (cores, variables["OMP_NUM_THREADS"]) == ([core], "1")


def test_each_rank_can_have_a_log_in_place_of_the_console(user):
    user.script = write_script(user.folder, "say('I am', RANK)")
    assert user.succeed("--num_gpus", 2, "--enable_each_rank_log", "new/logs") == ""
    assert (user.folder / "new/logs/rank-1.log").read_text() == "I am 1\n"


def test_the_saved_pid_stops_the_job(tmp_path):
    script = write_script(tmp_path, "say('up'); stay()")
    with Job([MUSTER, "deepspeed", "--save_pid", script], cwd=tmp_path, env=environment()) as job:
        path = Path(f"/tmp/{job.pid}.deepspeed")
        try:
            job.output.until("up")
            assert path.read_text() == str(job.pid)
        finally:
            job.terminate()
        assert job.finish()[0] == 143
    assert not path.exists()
