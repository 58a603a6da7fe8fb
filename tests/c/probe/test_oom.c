/* The OOM killer's counters, on made-up machines. */
#include "estimate/machine.h"

#include "probe/oom.h"

#define JOB "sys/fs/cgroup/slurm/job_7"
#define V1_JOB "sys/fs/cgroup/memory/slurm/job_7"

static void put_events(const char *name, int n_hits, int n_kills)
{
    put(name, "low 0\nhigh 0\nmax 31\noom %d\noom_kill %d\noom_group_kill 0\n", n_hits, n_kills);
}

static void put_host_kills(int n)
{
    put("proc/vmstat", "drop_slab 5\noom_kill %d\nnuma_pte_updates 0\n", n);
}

/* The task's own cgroup lacks the controller, and earlier jobs have left their counts. */
static oom_mark start_version_2(void)
{
    put_host(64, 60, 0);
    put_host_kills(9);
    put("proc/self/cgroup", "0::/slurm/job_7/step_0/task_1\n");
    put(JOB "/step_0/memory.max", "17179869184\n");
    put(JOB "/memory.max", "34359738368\n");
    put("sys/fs/cgroup/slurm/memory.max", "max\n");
    put_events(JOB "/step_0/memory.events", 0, 0);
    put_events(JOB "/memory.events", 2, 1);
    return oom_mark_now(root);
}

TEST(old_kills_and_other_jobs_kills_are_not_ours)
{
    oom_mark mark = start_version_2();
    assert_int_equal(oom_since(&mark, root).verdict, OOM_NONE);
    put_host_kills(10);
    put_events(JOB "/memory.events", 3, 2);
    assert_int_equal(oom_since(&mark, root).verdict, OOM_ELSEWHERE);
}

TEST(version_2_names_the_limit_that_was_hit_and_not_the_lowest)
{
    oom_mark mark = start_version_2();
    put_events(JOB "/step_0/memory.events", 0, 1);
    oom_news news = oom_since(&mark, root);
    assert_int_equal(news.verdict, OOM_HERE);
    assert_int_equal(news.limit_bytes, 0);
    assert_int_equal(news.host_bytes, 64 * GIB);

    put_events(JOB "/memory.events", 3, 2);
    news = oom_since(&mark, root);
    assert_int_equal(news.limit_bytes, 32 * GIB);
    assert_string_equal(news.cgroup, "/slurm/job_7");

    put_events(JOB "/step_0/memory.events", 1, 1);
    news = oom_since(&mark, root);
    assert_int_equal(news.limit_bytes, 16 * GIB);
    assert_string_equal(news.cgroup, "/slurm/job_7/step_0");
}

TEST(version_1_counts_the_kill_in_the_victim_and_the_hit_in_the_ancestor)
{
    put("proc/self/cgroup", "5:cpu:/other\n4:hugetlb,memory:/slurm/job_7/task\n0::/\n");
    put(V1_JOB "/task/memory.limit_in_bytes", "9223372036854771712\n");
    put(V1_JOB "/task/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n");
    put(V1_JOB "/memory.limit_in_bytes", "2147483648\n");
    put(V1_JOB "/memory.failcnt", "4\n");
    oom_mark mark = oom_mark_now(root);
    put(V1_JOB "/task/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n");
    assert_int_equal(oom_since(&mark, root).verdict, OOM_HERE);
    assert_int_equal(oom_since(&mark, root).limit_bytes, 0);
    put(V1_JOB "/memory.max_usage_in_bytes", "2147483648\n");
    assert_int_equal(oom_since(&mark, root).limit_bytes, 2 * GIB);
    put(V1_JOB "/memory.max_usage_in_bytes", "0\n");
    put(V1_JOB "/memory.memsw.failcnt", "60\n");
    assert_string_equal(oom_since(&mark, root).cgroup, "/slurm/job_7");
}

TEST(a_container_sees_its_own_cgroup_at_the_top)
{
    put("proc/self/cgroup", "4:memory:/docker/abc\n");
    put("sys/fs/cgroup/memory/memory.oom_control", "oom_kill 0\n");
    put("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 1073741824\n");
    oom_mark mark = oom_mark_now(root);
    put("sys/fs/cgroup/memory/memory.oom_control", "oom_kill 1\n");
    put("sys/fs/cgroup/memory/memory.failcnt", "1\n");
    assert_int_equal(oom_since(&mark, root).verdict, OOM_HERE);
    assert_int_equal(oom_since(&mark, root).limit_bytes, GIB);
}

TEST(without_a_cgroup_only_the_host_can_tell)
{
    put("proc/self/cgroup", "nonsense\n0::/../outside\n");
    put_events("sys/fs/cgroup/memory.events", 0, 0);
    oom_mark mark = oom_mark_now(root);
    put_host_kills(1);
    assert_int_equal(oom_since(&mark, root).verdict, OOM_UNKNOWN);
    mark = oom_mark_now(root);
    put_host_kills(2);
    assert_int_equal(oom_since(&mark, root).verdict, OOM_ON_HOST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(old_kills_and_other_jobs_kills_are_not_ours),
        ON_A_NEW_ROOT(version_2_names_the_limit_that_was_hit_and_not_the_lowest),
        ON_A_NEW_ROOT(version_1_counts_the_kill_in_the_victim_and_the_hit_in_the_ancestor),
        ON_A_NEW_ROOT(a_container_sees_its_own_cgroup_at_the_top),
        ON_A_NEW_ROOT(without_a_cgroup_only_the_host_can_tell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
