/* Sets of CPUs, and how a machine groups them. */
#include "probe/hardware.h"

#include <sched.h>

#include "probe/topology.h"

static void expect(cpus set, const char *expected)
{
    text shown = {0};
    cpus_show(&set, &shown);
    assert_string_equal(text_view(&shown), expected);
    text_clear(&shown);
}

TEST(a_list_is_read_as_far_as_it_is_sound)
{
    expect(cpus_parse("0,2-3,4,63-64\n"), "0,2-4,63-64");
    expect(cpus_parse("4090-99999999999999999999"), "4090-4095");
    expect(cpus_parse("1,x,3"), "1");
    expect(cpus_parse("5-2,7"), "7");
    expect(cpus_parse("-1"), "");
}

TEST(a_set_survives_being_shown_and_read)
{
    for (uint64_t round = 0; round < 50; round++) {
        uint64_t seed = round;
        cpus set = {0};
        int n = 0;
        for (int cpu = 0; cpu < CPUS_MAX; cpu++) {
            if (random_below(&seed, 49) < (int64_t)round) {
                cpus_add(&set, cpu);
                n++;
            }
        }
        text shown = {0};
        cpus_show(&set, &shown);
        cpus again = cpus_parse(text_view(&shown));
        require(cpus_equal(&set, &again) && cpus_count(&again) == n, "seed %d\n", (int)round);
        text_clear(&shown);
    }
}

TEST(the_kernel_obeys_a_binding)
{
    cpus allowed = cpus_allowed();
    int first = cpus_next(&allowed, 0);
    require(first >= 0, "no CPU is allowed\n");
    cpus one = {0};
    assert_int_equal(cpus_bind(&one), -1);
    cpus_add(&one, first);
    assert_int_equal(cpus_bind(&one), 0);
    assert_int_equal(sched_getcpu(), first);
    expect(cpus_allowed(), path_of("%d", first));
    assert_int_equal(cpus_bind(&allowed), 0);
}

TEST(each_level_takes_only_what_is_on_offer)
{
    put_processors((processors){16, 8, 4, 2, true});
    cpus rest = cpus_parse("1-30");
    expect(topology_take(root_fd, TOPOLOGY_CORE, &rest), "1,17");
    expect(topology_take(root_fd, TOPOLOGY_CACHE, &rest), "2-3,18-19");
    expect(topology_take(root_fd, TOPOLOGY_SOCKET, &rest), "4-7,16,20-23");
    expect(rest, "8-15,24-30");
    cpus near = cpus_parse("12");
    cpus among = cpus_parse("6-9");
    expect(topology_widen(root_fd, &near, &among), "8-9");
}

TEST(an_unknown_machine_is_one_socket_of_single_threads)
{
    cpus rest = cpus_parse("2-5");
    expect(topology_take(root_fd, TOPOLOGY_CORE, &rest), "2");
    expect(topology_take(root_fd, TOPOLOGY_SOCKET, &rest), "3-5");
    expect(topology_take(root_fd, TOPOLOGY_CACHE, &rest), "");
}

TEST(a_device_is_near_its_own_list_or_else_its_nodes)
{
    put_processors((processors){4, 4, 2, 2, false});
    put_numa_node(1, 1);
    put_numa_node(2, -1);
    expect(topology_near(root_fd, "0000:01:00.0"), "2-3");
    expect(topology_near(root_fd, "0000:02:00.0"), "");
    expect(topology_near(root_fd, "0000:03:00.0"), "");
    expect(topology_near(root_fd, ""), "");
    put("sys/bus/pci/devices/0000:02:00.0/local_cpulist", "0-3\n");
    expect(topology_near(root_fd, "0000:02:00.0"), "0-3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_NEW_HARDWARE(a_list_is_read_as_far_as_it_is_sound),
        ON_NEW_HARDWARE(a_set_survives_being_shown_and_read),
        ON_NEW_HARDWARE(the_kernel_obeys_a_binding),
        ON_NEW_HARDWARE(each_level_takes_only_what_is_on_offer),
        ON_NEW_HARDWARE(an_unknown_machine_is_one_socket_of_single_threads),
        ON_NEW_HARDWARE(a_device_is_near_its_own_list_or_else_its_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
