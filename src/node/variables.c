#include "node/variables.h"

static void add_torchruns(const job *j, const assignment *a, int index, word_list *out)
{
    words_format(out, "RANK=%d", a->first_rank + index);
    words_format(out, "LOCAL_RANK=%d", a->first_local_rank + index);
    words_format(out, "WORLD_SIZE=%d", a->n_ranks);
    words_format(out, "LOCAL_WORLD_SIZE=%d", a->n_local);
    words_format(out, "GROUP_RANK=%d", a->node);
    words_format(out, "GROUP_WORLD_SIZE=%d", a->n_nodes);
    words_format(out, "MASTER_ADDR=%s", a->master_addr);
    words_format(out, "MASTER_PORT=%d", a->master_port);
    words_format(out, "ROLE_NAME=%s", j->role);
    words_format(out, "ROLE_RANK=%d", a->first_rank + index);
    words_format(out, "ROLE_WORLD_SIZE=%d", a->n_ranks);
    words_format(out, "TORCHELASTIC_RUN_ID=%s", a->run_id);
    words_format(out, "TORCHELASTIC_RESTART_COUNT=%d", a->n_restarts);
    words_format(out, "TORCHELASTIC_MAX_RESTARTS=%d", a->max_restarts);
    /* muster hosts no store, so rank 0 must. */
    words_add(out, "TORCHELASTIC_USE_AGENT_STORE=False");
}

static void add_deepspeeds(const assignment *a, word_list *out)
{
    words_format(out, "LOCAL_SIZE=%d", a->n_local);
    words_format(out, "CROSS_RANK=%d", a->node);
    words_format(out, "CROSS_SIZE=%d", a->n_nodes);
}

/* Slurm's own describe its tasks, which are muster's fronts. */
static void add_slurms(const assignment *a, int index, word_list *out)
{
    words_format(out, "SLURM_PROCID=%d", a->first_rank + index);
    words_format(out, "SLURM_LOCALID=%d", a->first_local_rank + index);
    words_format(out, "SLURM_NODEID=%d", a->node);
    words_format(out, "SLURM_NNODES=%d", a->n_nodes);
    words_format(out, "SLURM_NTASKS=%d", a->n_ranks);
    words_format(out, "SLURM_NPROCS=%d", a->n_ranks);
    words_format(out, "SLURM_STEP_NUM_TASKS=%d", a->n_ranks);
    words_format(out, "SLURM_NTASKS_PER_NODE=%d", a->n_local);
    words_format(out, "SLURM_TASKS_PER_NODE=%s", a->ranks_per_node);
    words_format(out, "SLURM_STEP_TASKS_PER_NODE=%s", a->ranks_per_node);
}

static void add_open_mpis(const assignment *a, int index, word_list *out)
{
    words_format(out, "OMPI_COMM_WORLD_RANK=%d", a->first_rank + index);
    words_format(out, "OMPI_COMM_WORLD_SIZE=%d", a->n_ranks);
    words_format(out, "OMPI_COMM_WORLD_LOCAL_RANK=%d", a->first_local_rank + index);
    words_format(out, "OMPI_COMM_WORLD_LOCAL_SIZE=%d", a->n_local);
}

void variables_list(const job *j, const assignment *a, int index, const word_list *environment,
                    word_list *out)
{
    add_torchruns(j, a, index, out);
    if (j->is_deepspeed)
        add_deepspeeds(a, out);
    words_format(out, VARIABLE_RUN "=%s", a->ticket_id);
    if (words_get(environment, "SLURM_JOB_ID") || words_get(environment, "SLURM_PROCID"))
        add_slurms(a, index, out);
    if (j->imitates_open_mpi || words_get(environment, "OMPI_COMM_WORLD_RANK"))
        add_open_mpis(a, index, out);
}

static void add_default(const word_list *environment, const char *name, int value, word_list *out)
{
    if (!words_get(environment, name))
        words_set_number(out, name, value);
}

void variables_list_defaults(const job *j, const assignment *a, int n_cores,
                             const word_list *environment, word_list *out)
{
    add_default(environment, "TORCH_NCCL_ASYNC_ERROR_HANDLING", 1, out);
    /* DeepSpeed leaves torch every core, and an offloaded optimizer of torch's needs them. */
    if (j->binding == BINDING_SHARES)
        words_set_number(out, "OMP_NUM_THREADS", n_cores);
    else if (a->n_local > 1)
        add_default(environment, "OMP_NUM_THREADS", j->is_deepspeed ? n_cores : 1, out);
    if (!j->is_debugged)
        return;
    words_set(out, "CUDA_LAUNCH_BLOCKING", "1");
    words_set(out, "HIP_LAUNCH_BLOCKING", "1");
    /* ROCm then waits both before and after each kernel and copy. */
    words_set(out, "AMD_SERIALIZE_KERNEL", "3");
    words_set(out, "AMD_SERIALIZE_COPY", "3");
}

void variables_drop_private(word_list *environment)
{
    words_unset(environment, "MUSTER_SECRET");
    words_unset(environment, "MUSTER_TICKET");
    words_unset(environment, VARIABLE_CALLER);
    words_unset(environment, VARIABLE_EXPORTS);
    /* Without a file, torch's @record logs the error, as in a script run by itself. */
    words_unset(environment, "TORCHELASTIC_ERROR_FILE");
}
