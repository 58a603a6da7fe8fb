"""Every way of starting a job on two nodes."""

import json
import os
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import train
from cluster import FIRST, NODES, SECOND, processes_in
from launcher_jobs import MUSTER, write_script

AWKWARD = ["a b", "", "it's", '"$HOME"', "$(false)", "x\ny", "-n", "é;*"]
TRAIN = [train.__file__, 3, *AWKWARD]
ODD = 'it\'s "$HOME" `id`\n\tand, more '
SHOW = """
names = os.environ["NAMES"].split()
say(RANK, os.uname().nodename, *(os.environ.get(name) for name in names))
"""


def read_losses(output):
    return [float(found) for found in re.findall(r"^\[rank 0\] loss (\S+)$", output, re.MULTILINE)]


def check_training(folder, output, hosts, in_slurm):
    assert read_losses(output) == pytest.approx(train.plain_losses(3), rel=1e-5)
    assert len(list(folder.glob("rank-*.json"))) == len(hosts)
    for rank, host in enumerate(hosts):
        start = json.loads((folder / f"rank-{rank}.json").read_text())
        variables = start["variables"]
        assert (start["host"], start["words"], variables["ODD"]) == (host, AWKWARD, ODD)
        expected = [
            rank,
            rank - hosts.index(host),
            len(hosts),
            NODES.index(host),
            hosts.count(host),
        ]
        torchs = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "GROUP_RANK", "LOCAL_WORLD_SIZE"]
        slurms = [
            f"SLURM_{n}" for n in ["PROCID", "LOCALID", "NTASKS", "NODEID", "NTASKS_PER_NODE"]
        ]
        assert [int(variables[name]) for name in torchs] == expected
        assert [variables.get(name) for name in slurms] == [
            str(number) if in_slurm else None for number in expected
        ]
        assert not {"MUSTER_TICKET", "MUSTER_SECRET", "MUSTER_INSIDE"} & set(variables)


def show(cluster, folder, *words, names, **options):
    """What the variables are on each rank of the job that `words` start."""
    script = write_script(folder, SHOW)
    status, lines, errors = cluster.run(folder, *words, script, NAMES=names, **options)
    assert status == 0, errors
    return sorted(line.partition("] ")[2] for line in lines)


def test_one_line_in_a_batch_script_trains(cluster, tmp_path):
    status, log = cluster.batch(tmp_path, ["muster", "run", *TRAIN], "--gpus-per-node=1", ODD=ODD)
    assert status == 0, log
    check_training(tmp_path, log, NODES, in_slurm=True)


@pytest.mark.parametrize(
    ("way", "hosts"),
    [
        ("salloc -N2 muster run", NODES),
        ("srun -N2 muster run", NODES),
        ("srun -N2 -n3 -m cyclic --gpus-per-task=1 muster run", [FIRST, FIRST, SECOND]),
    ],
)
def test_slurm_trains(cluster, tmp_path, way, hosts):
    status, lines, errors = cluster.run(tmp_path, *way.split(), *TRAIN, ODD=ODD)
    assert status == 0, errors
    check_training(tmp_path, "\n".join(lines), hosts, in_slurm=True)


def mpirun(cluster, *flags):
    exported = [word for name in ["MUSTER_HOME", "PYTHON_EXEC", "NAMES"] for word in ("-x", name)]
    return ["mpirun", "--hostfile", cluster.hostfile, "--bind-to", "none", *exported, *flags]


def test_mpirun_trains(cluster, needs, tmp_path):
    needs("mpirun", "sshd")
    # mpirun itself changes awkward words on their way to other hosts.
    line = f"ODD={shlex.quote(ODD)} exec {shlex.join(map(str, [MUSTER, 'run', *TRAIN]))}"
    (tmp_path / "task.sh").write_text(line)
    words = [*mpirun(cluster, "-N", 1), "sh", "task.sh"]
    status, lines, errors = cluster.run(tmp_path, *words, NAMES="")
    assert status == 0, errors
    check_training(tmp_path, "\n".join(lines), NODES, in_slurm=False)


def test_a_hostfile_trains(cluster, needs, tmp_path):
    needs("sshd")
    words = ["muster", "run", "--hostfile", cluster.hostfile, "-n", 1, *TRAIN]
    status, lines, errors = cluster.run(tmp_path, *words, ODD=ODD)
    assert status == 0, errors
    check_training(tmp_path, "\n".join(lines), NODES, in_slurm=False)


def test_nodes_started_one_by_one_train_with_no_shared_home(cluster, tmp_path):
    def start(host):
        flags = (
            f"--nnodes=2 --node_rank={NODES.index(host)} --master_addr={FIRST} --master_port=2950"
        )
        changes = {"MUSTER_SECRET": "0123456789abcdef", "MUSTER_HOME": tmp_path / host, "ODD": ODD}
        return cluster.start(
            tmp_path, "muster", "run", *flags.split(), *TRAIN, host=host, **changes
        )

    with start(SECOND) as second, start(FIRST) as first:
        (status, lines, errors), ending = first.finish(), second.finish()
    assert (status, ending[0]) == (0, 0), errors
    check_training(tmp_path, "\n".join(lines), NODES, in_slurm=False)


def test_nodes_without_numbers_meet_at_the_endpoint_and_print_their_own_lines(cluster, tmp_path):
    words = (
        f"muster run --nnodes 2 --rdzv-backend c10d --rdzv-endpoint {SECOND} --rdzv-id 7".split()
    )
    script = write_script(tmp_path, SHOW)
    names = {"NAMES": "MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID"}
    with (
        cluster.start(tmp_path, *words, "-n", 1, script, host=FIRST, **names) as first,
        cluster.start(tmp_path, *words, "-n", 2, script, host=SECOND, **names) as second,
    ):
        assert first.finish() == (0, [f"[rank 2] 2 {FIRST} {SECOND} 29400 7"], "")
        assert sorted(second.finish()[1]) == [
            f"[rank {rank}] {rank} {SECOND} {SECOND} 29400 7" for rank in (0, 1)
        ]


@pytest.mark.parametrize(
    ("allocation", "flags", "n_first", "n_second", "gpus"),
    [
        ("--gpus-per-node=3", "", 3, 3, "0,1,2"),
        ("--ntasks-per-node=2 --gpus-per-task=1 --cpus-per-task=2", "", 2, 2, "0,1"),
        ("--ntasks-per-node=1 --gpus-per-node=4", "-n 2", 2, 2, "0,1,2,3"),
        ("--ntasks=3", "", 2, 1, None),
        ("--exclusive", "--nnodes=1 -n 2", 2, 0, None),
    ],
)
def test_the_ranks_follow_the_allocation(
    cluster, tmp_path, allocation, flags, n_first, n_second, gpus
):
    words = f"salloc -N2 {allocation} muster run {flags}".split()
    hosts = [FIRST] * n_first + [SECOND] * n_second
    cpus = 2 if "cpus-per-task" in allocation else None
    assert show(cluster, tmp_path, *words, names="CUDA_VISIBLE_DEVICES SLURM_CPUS_PER_TASK") == [
        f"{rank} {host} {gpus} {cpus}" for rank, host in enumerate(hosts)
    ]


@pytest.mark.parametrize(
    "allocation", ["--gpus=10", "--gpus=10 --ntasks-per-gpu=1", "--ntasks=10 --gpus-per-task=1"]
)
def test_every_granted_gpu_gets_a_rank_where_nodes_differ(cluster, tmp_path, allocation):
    words = f"salloc -N2 {allocation} muster run".split()
    found = [
        line.split()
        for line in show(cluster, tmp_path, *words, names="LOCAL_RANK CUDA_VISIBLE_DEVICES")
    ]
    assert len({(host, gpus.split(",")[int(local)]) for _, host, local, gpus in found}) == 10


def test_tasks_with_a_gpu_each_see_their_peers(cluster, tmp_path):
    words = ["srun", "-N2", "--ntasks-per-node=2", "--gpus-per-task=1", "muster", "run"]
    assert show(cluster, tmp_path, *words, names="LOCAL_RANK CUDA_VISIBLE_DEVICES") == [
        f"{rank} {NODES[rank // 2]} {rank % 2} 0,1" for rank in range(4)
    ]


def test_a_line_written_for_torchrun_works_under_srun(cluster, tmp_path):
    flags = f"--nnodes 2 --nproc_per_node 2 --node_rank 0 --rdzv_endpoint {FIRST}:29500 --tee 3"
    found = show(
        cluster, tmp_path, "srun", "-N2", "muster", "run", *flags.split(), names="WORLD_SIZE"
    )
    assert found == [f"{rank} {NODES[rank // 2]} 4" for rank in range(4)]


def test_mpirun_with_a_task_for_each_gpu_inside_slurm(cluster, needs, tmp_path):
    needs("mpirun")
    words = [
        "salloc",
        "-N2",
        "--ntasks-per-node=2",
        *mpirun(cluster, "--map-by", "node", "-np", 4),
        MUSTER,
        "run",
    ]
    assert show(
        cluster, tmp_path, *words, names="SLURM_PROCID OMPI_COMM_WORLD_RANK SLURM_NTASKS"
    ) == [f"{rank} {NODES[rank // 2]} {rank} {rank} 4" for rank in range(4)]


def test_filters_and_deepspeed_env_hold_on_this_host_and_over_ssh(cluster, needs, tmp_path):
    needs("sshd")
    (tmp_path / ".deepspeed_env").write_text("CHOSEN=a b\n")
    words = ["muster", "run", "--hostfile", cluster.hostfile, "--exclude", f"{SECOND}:0"]
    assert show(cluster, tmp_path, *words, names="CHOSEN CUDA_VISIBLE_DEVICES", host=FIRST) == [
        f"0 {FIRST} a b None",
        f"1 {FIRST} a b None",
        f"2 {SECOND} a b 1",
    ]


def test_two_jobs_at_once_and_one_after_another(cluster, tmp_path):
    body = """
    import socket
    if RANK == 0:
        server = socket.create_server(("", int(os.environ["MASTER_PORT"])))
    touch(sys.argv[1] + str(RANK)); wait_for(sys.argv[2] + str(RANK)); say("met")
    """
    script = write_script(tmp_path, body)
    line = f"muster run {script} a b & muster run {script} b a && wait $! && "
    line += f"srun sh -c 'muster run {script} c c && muster run {script} d d'"
    status, log = cluster.batch(tmp_path, line)
    assert (status, log.count("met")) == (0, 8), log


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("salloc -N2 muster run missing.py", 2, "cannot read the script 'missing.py'"),
        ("srun -N2 muster run missing.py", 2, "cannot read the script 'missing.py'"),
        ("salloc -N2 muster run --container no.sif job.py", 2, "cannot read the image 'no.sif'"),
        ("salloc -N2 --gpus-per-node=2 muster run -n 3 job.py", 2, "3 ranks, but they see only 2"),
        ("srun -N2 -n8 --ntasks-per-node=4 muster run -n 2 job.py", 2, "4 tasks that each run"),
        ("salloc -N1 : -N1 muster run job.py", 2, "heterogeneous"),
        ("salloc -N2 --gpus=16 env SLURM_OVERLAP=1 muster run job.py", 2, "has 16 GPUs, but"),
        ("srun -N2 env MUSTER_HOME=/dev/null/home muster run job.py", 1, "set MUSTER_HOME"),
        ("salloc -N1 muster run --nnodes 2 job.py", 2, "the Slurm job has 1"),
        ("salloc -N2 env SLURM_GPUS_PER_TASK=9 muster run job.py", 1, "srun could not start"),
        ("muster run --hostfile hosts job.py", 1, "cannot start muster on nowhere over ssh"),
        (
            "muster run --nnodes 2 --rdzv-endpoint login:2951 --rdzv-conf timeout=1 job.py",
            1,
            "node 1",
        ),
        ("salloc -N2 muster run --no-python muster run job.py", 2, "inside rank"),
    ],
)
def test_a_job_that_cannot_start_says_why(cluster, needs, tmp_path, words, status, message):
    needs("sshd")
    write_script(tmp_path, "say('ran')")
    (tmp_path / "hosts").write_text(f"{FIRST} slots=1\nnowhere slots=1\n")
    returned, lines, errors = cluster.run(tmp_path, *words.split())
    assert (returned, lines) == (status, []), errors
    assert message in errors
    assert len(re.findall(r"^error", errors, re.MULTILINE)) == 1


def test_another_user_can_neither_read_nor_join_a_job(cluster, tmp_path):
    script = write_script(tmp_path, "say('up'); stay()")
    with cluster.start(tmp_path, "salloc", "-N2", "muster", "run", script, TMPDIR=tmp_path) as job:
        job.output.lines(2)
        home = Path(cluster.env["MUSTER_HOME"])
        ticket = max((home / "runs").iterdir(), key=lambda path: path.stat().st_mtime)
        (secret,) = re.findall(r"[0-9a-f]{64}", ticket.read_text())
        private = [ticket, ticket.parent, *tmp_path.glob("muster-??????")]
        assert len(private) == 4
        assert all(path.stat().st_mode & 0o077 == 0 for path in private)
        for pid in processes_in(tmp_path):
            with suppress(FileNotFoundError):
                assert secret.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()

        guess = tmp_path / "guess"
        subprocess.run(["cp", "-a", home, guess], check=True)
        (guess / "runs" / ticket.name).write_text(ticket.read_text().replace(secret, "0" * 64))
        assert cluster.run(tmp_path, "muster", "status", MUSTER_HOME=guess)[:2] == (1, [])
        assert cluster.run(tmp_path, "muster", "status")[0] == 0
        (tmp_path / "release").touch()
        assert job.finish()[0] == 0
    assert not os.path.exists(ticket)
