/* Which member runs which ranks. */
#include "check.h"

#include <string.h>

#include "base/array.h"
#include "launch/roster.h"

static const job JOB = {.master_addr = "", .stall_ms = 120000};

static hello task(const char *name, int n_gpus, const char *visible, const char *allowed)
{
    return (hello){.host = name, .n_gpus = n_gpus, .visible = visible, .cores = allowed};
}

static int assign(roster *r, site_kind kind, const hello *hellos, int n, finding *problem)
{
    assert_int_equal(roster_create(n, r, NULL), 0);
    for (int i = 0; i < n; i++)
        r->seats[i].hello = hellos[i];
    return roster_assign(r, &JOB, &(site){.kind = kind}, problem);
}

TEST(a_nodes_ranks_are_consecutive_however_its_tasks_were_dealt)
{
    const hello hellos[] = {task("z", 4, "", "0-3"), task("a", 4, "", "0-7"),
                            task("z", 4, "", "4-7"), task("m", 2, "", "0-7"),
                            task("a", 4, "", "0-7"), task("z", 4, "", "8")};
    /* The rank, the local rank, the node and the member's count. */
    const int expected[][4] = {{0, 0, 0, 1}, {3, 0, 1, 1}, {1, 1, 0, 1},
                               {5, 0, 2, 2}, {4, 1, 1, 1}, {2, 2, 0, 1}};
    roster r;
    assert_int_equal(assign(&r, SITE_TASKS, hellos, 6, &(finding){0}), 0);
    for (int i = 0; i < 6; i++) {
        const assignment *a = &r.seats[i].share;
        const int found[4] = {a->first_rank, a->first_local_rank, a->node, a->n_own};
        assert_memory_equal(found, expected[i], sizeof found);
        assert_int_equal(a->keeps_cores, a->node == 0);
        assert_string_equal(a->ranks_per_node, "3,2(x2)");
        assert_string_equal(a->master_addr, "z");
    }
    roster_clear(&r);
}

TEST(gpus_of_tasks_are_pooled_unless_a_cgroup_hides_them)
{
    const hello open[] = {task("a", 1, "12", "0"), task("a", 1, "1", "0")};
    roster r;
    finding problem = {0};
    assert_int_equal(assign(&r, SITE_TASKS, open, 2, &problem), 0);
    assert_string_equal(r.seats[1].share.visible, "12,1");
    roster_clear(&r);

    const hello confined[] = {task("a", 1, "0", "0"), task("a", 1, "0", "0")};
    assert_int_equal(assign(&r, SITE_TASKS, confined, 2, &problem), -1);
    assert_int_equal(problem.cause, CAUSE_INVALID_DEVICE_ORDINAL);
    assert_non_null(strstr(problem.fix.message, "--gpus-per-node=2"));
    roster_clear(&r);
}

TEST(members_that_were_not_started_as_tasks_are_a_node_each)
{
    const hello hellos[] = {task("a", 2, "", "0"), task("a", 0, "", "0")};
    roster r;
    assert_int_equal(assign(&r, SITE_ALLOCATION, hellos, 2, &(finding){0}), 0);
    assert_int_equal(r.n_nodes, 2);
    assert_int_equal(r.n_ranks, 3);
    roster_clear(&r);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_nodes_ranks_are_consecutive_however_its_tasks_were_dealt),
        cmocka_unit_test(gpus_of_tasks_are_pooled_unless_a_cgroup_hides_them),
        cmocka_unit_test(members_that_were_not_started_as_tasks_are_a_node_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
