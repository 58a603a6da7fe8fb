"""Where ranks go: --dry-run, hostfiles, GPUs, cores and caches. No other host is reached."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from launcher_jobs import MUSTER
from launcher_user import CACHES, User, column, read_rank

HOSTS = "w0 slots=2\nw1 slots=4\nw2 slots=1\n"


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


def test_a_dry_run_tells_what_a_real_one_does_and_leaves_nothing(user):
    options = {"args": ["a b", "it's", "$HOME", "", "--dry-run"]}
    flags = ["-n", 2, "--master-port", 29731, "--rdzv-id", "one"]
    planned = user.plan(*flags, **options)
    assert os.listdir(user.folder) == [user.script]
    for rank, (_, _, variables, args) in zip(planned, user.observe(*flags, **options), strict=True):
        del rank.variables["MUSTER_RUN"]
        assert rank.variables.items() <= variables.items()
        assert rank.command == [sys.executable, "-u", user.script, *args]
        assert args == options["args"]


@pytest.mark.parametrize(
    ("flags", "hosts", "visible"),
    [
        ([], "w0 w0 w1 w1 w1 w1 w2", "- - - - - - -"),
        (["--include", "w2@w1:3,1"], "w1 w1 w2", "1,3 1,3 -"),
        (["--exclude", "w0:0@w1"], "w0 w2", "1 -"),
        (["--nnodes", 2, "-n", 1], "w0 w1", "- -"),
        # The host that plans has no GPU, but those that run may.
        (["--exclude", "w1", "-n", "gpu", "--numa-binding", "node"], "w0 w0 w2", "- - -"),
    ],
)
def test_a_hostfile_places_the_ranks(user, flags, hosts, visible):
    saved_on_windows = "\ufeff# rack 1\r\n" + HOSTS.replace("\n", "\r\n")
    ranks = user.plan("--hostfile", user.put("hosts", saved_on_windows), *flags)
    assert " ".join(rank.host for rank in ranks) == hosts
    assert column(ranks, "CUDA_VISIBLE_DEVICES") == visible
    for number, rank in enumerate(ranks):
        assert rank.variables["MASTER_ADDR"] == ranks[0].host
        assert rank.variables["WORLD_SIZE"] == str(len(ranks))
        assert rank.variables["LOCAL_RANK"] == str(hosts.split()[:number].count(rank.host))
        if "CUDA_VISIBLE_DEVICES" in rank.variables:
            assert rank.gpu == rank.variables["LOCAL_RANK"]


def test_a_dry_run_covers_2048_hosts(user):
    hosts = user.put("hosts", "".join(f"nid{i:06} slots=8\n" for i in range(2048)))
    heading, *blocks = user.succeed("--dry-run", "--hostfile", hosts).split("\n\n")
    assert heading.startswith("16384 ranks on 2048 nodes")
    assert len(blocks) == 16384
    last = read_rank(16383, blocks[-1])
    assert last.host == "nid002047"
    assert (last.variables["GROUP_RANK"], last.variables["LOCAL_RANK"]) == ("2047", "7")


@pytest.mark.parametrize(
    ("contents", "flags", "message"),
    [
        (HOSTS, ["--hostfile", "none"], "none: cannot be opened"),
        ("# w0 slots=2\n", [], "hosts: names no host"),
        ("w0 slots=2\nw1 slots=two\n", [], "hosts:2: 'slots=two' needs a whole number"),
        ("w0 slots=2\nw0 slots=2\n", [], "hosts:2: 'w0' is on line 1 already"),
        ("-V slots=2\n", [], "hosts:1: '-V' is no host"),
        (HOSTS, ["--include", "node7"], "--include: 'node7' is not in the hostfile"),
        (HOSTS, ["--include", "w0:2"], "'w0' has no slot 2"),
        (HOSTS, ["--exclude", "w0@w1@w2:0"], "--exclude: leaves no host"),
        (HOSTS, ["--include", "w0", "--exclude", "w1"], "do not go together"),
        (HOSTS, ["--nnodes", 4], "--nnodes is 4, but the hostfile has 3"),
    ],
)
def test_a_bad_hostfile_or_filter_is_named(user, contents, flags, message):
    result = user.run("--dry-run", "--hostfile", user.put("hosts", contents), *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_deepspeed_env_counts_as_the_users_own(user):
    user.put(".deepspeed_env", "export TRITON_CACHE_DIR=$HOME/my cache\n")
    flags = ["--hostfile", user.put("hosts", HOSTS)]
    assert f"'TRITON_CACHE_DIR={user.folder}/my cache'" in user.succeed("--dry-run", *flags)
    assert "TRITON_CACHE_DIR" not in user.plan(*flags)[0].variables
    user.put(".deepspeed_env", "A=1\nB\n")
    assert ".deepspeed_env:2: has no '='" in user.run("--dry-run", *flags).stderr


def test_slurms_variables_agree_with_torchs(user):
    user.variables |= {"SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "n[09-10],x"}
    ranks = user.plan(SLURM_NTASKS=5, SLURM_TASKS_PER_NODE="3,1(x2)")
    assert [rank.host for rank in ranks] == ["n09", "n09", "n09", "n10", "x"]
    assert column(ranks, "SLURM_PROCID") == column(ranks, "RANK") == "0 1 2 3 4"
    assert column(ranks, "SLURM_LOCALID") == column(ranks, "LOCAL_RANK") == "0 1 2 0 0"
    assert column(ranks, "SLURM_NTASKS") == column(ranks, "WORLD_SIZE") == "5 5 5 5 5"
    ranks = user.plan("--numa-binding", "node", SLURM_GPUS_PER_NODE=2)
    assert [rank.gpu for rank in ranks] == ["0", "1"] * 3
    result = user.run("--dry-run", SLURM_JOB_NODELIST="n[09-")
    assert result.returncode == 2
    assert "cannot read Slurm's SLURM_JOB_NODELIST" in result.stderr


def test_caches_are_separated_unless_the_user_chose(user):
    ((_, _, variables, _),) = user.observe()
    assert Path(variables["TORCH_EXTENSIONS_DIR"]).parents[1] == (
        user.folder / ".cache/torch_extensions"
    )
    node_folder = Path(variables["TRITON_CACHE_DIR"]).parent
    assert node_folder.name.endswith(os.uname().nodename)
    assert node_folder.stat().st_mode & 0o777 == 0o700
    chosen = {name: f"/my {name}" for name in CACHES}
    ((_, _, variables, _),) = user.observe(**chosen)
    assert chosen.items() <= variables.items()


@pytest.mark.parametrize(
    ("mode", "message"),
    [("node", "no GPU is visible"), ("near", "use off, node, socket, exclusive or core-complex")],
)
def test_a_binding_that_cannot_be_had_is_refused(user, mode, message):
    result = user.run("--numa-binding", mode)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.fixture
def near(user):
    """Gives the user a made-up /dev and /sys with two AMD GPUs; returns the CPU near each."""
    cpus = sorted(os.sched_getaffinity(0))[:2][::-1]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    user.put("dev/kfd")
    for gpu, cpu in enumerate(cpus):
        user.put(f"dev/dri/renderD{128 + gpu}")
        user.put(
            f"sys/class/kfd/kfd/topology/nodes/{gpu}/properties",
            f"simd_count 440\nlocation_id {(gpu + 1) << 8}\ndrm_render_minor {128 + gpu}\n",
        )
        user.put(f"sys/bus/pci/devices/0000:0{gpu + 1}:00.0/local_cpulist", f"{cpu}\n")
    mounts = (
        f"mount --bind /dev/null {user.put('dev/null')} && "
        'mount --rbind dev /dev && mount --bind sys /sys && exec "$@"'
    )
    inside = ["taskset", "-c", f"{cpus[0]},{cpus[1]}", "unshare", "-rm", "sh", "-c", mounts, "sh"]
    trial = subprocess.run([*inside, "true"], cwd=user.folder, capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"needs a mount namespace: {trial.stderr}")
    user.launcher = [*inside, MUSTER]
    user.variables["CUDA_VISIBLE_DEVICES"] = None
    return cpus


@pytest.mark.parametrize("mode", [None, "node", "exclusive", "core-complex", "socket", "off"])
def test_a_rank_runs_on_the_cores_near_its_gpu(user, near, mode):
    ranks = user.observe(*(["--numa-binding", mode] if mode else []))
    expected = [sorted(near) if mode in ("socket", "off") else [cpu] for cpu in near]
    assert [cores for _, cores, _, _ in ranks] == expected


def test_a_dry_run_shows_the_visible_gpus(user, near):
    ranks = user.plan(ROCR_VISIBLE_DEVICES="1,0")
    assert [rank.gpu for rank in ranks] == ["0 (0000:02:00.0)", "1 (0000:01:00.0)"]
    assert [int(rank.cores) for rank in ranks] == near[::-1]
    assert set(CACHES) <= set(ranks[0].variables)
    # Slurm gives every vendor's variable the same list.
    (rank,) = user.plan(ROCR_VISIBLE_DEVICES=1, CUDA_VISIBLE_DEVICES=1)
    assert rank.gpu == "0 (0000:02:00.0)"


@pytest.mark.usefixtures("near")
def test_more_ranks_than_gpus_must_be_asked_for(user):
    result = user.run("-n", 3)
    assert result.returncode != 0
    assert "would run 3 ranks, but they see only 2 GPUs" in result.stderr
    assert [rank.gpu[0] for rank in user.plan("-n", 3, "--share-gpus")] == ["0", "1", "0"]


@pytest.mark.usefixtures("near")
def test_deepspeeds_ranks_see_only_the_gpus_in_use(user):
    def places(*flags, **variables):
        return [rank.gpu[-8:-6] for rank in user.plan(*flags, **variables)]

    user.command = "deepspeed"
    assert column(user.plan(), "CUDA_VISIBLE_DEVICES") == "0,1 0,1"
    assert column(user.plan("--num_gpus", 1), "CUDA_VISIBLE_DEVICES") == "0"
    assert places("--num_gpus", 1, ROCR_VISIBLE_DEVICES="1,0") == ["02"]
    assert places("--num_gpus", 1, ROCR_VISIBLE_DEVICES="0,1", HIP_VISIBLE_DEVICES=1) == ["02"]
    assert places("--exclude", "localhost:0", CUDA_VISIBLE_DEVICES=0) == ["02"]
    assert places("--include", "localhost", CUDA_VISIBLE_DEVICES=0) == ["01", "02"]
    assert "has no slot 2" in user.run("--include", "localhost:2").stderr
    assert "use --num_gpus 2" in user.run("--num_gpus", 3).stderr
