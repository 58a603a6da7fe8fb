#include "check.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "wire/ticket.h"

static const ticket SAMPLE = {.id = "job-1",
                              .host = "fe80::1%hsn0",
                              .port = 65535,
                              .is_loopback = true,
                              .secret = "hush",
                              .slurm_job = "42_7",
                              .command = "train.py 'a b',$X\n\xff",
                              .started_s = 1800000000};

static char home[32];

/* The tests run inside a fresh HOME. */
static int move_in(void **state __attribute__((unused)))
{
    snprintf(home, sizeof home, "/tmp/muster-test-XXXXXX");
    unsetenv("MUSTER_HOME");
    return mkdtemp(home) && chdir(home) == 0 ? setenv("HOME", home, 1) : -1;
}

static int remove_entry(const char *path, const struct stat *facts __attribute__((unused)),
                        int kind __attribute__((unused)), struct FTW *at __attribute__((unused)))
{
    return remove(path);
}

static int move_out(void **state __attribute__((unused)))
{
    return nftw(home, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void expect_same(const ticket *a, const ticket *b)
{
    assert_string_equal(a->id, b->id);
    assert_string_equal(a->host, b->host);
    assert_string_equal(a->secret, b->secret);
    assert_string_equal(a->slurm_job, b->slurm_job);
    assert_string_equal(a->command, b->command);
    assert_true(a->port == b->port && a->is_loopback == b->is_loopback);
    assert_int_equal(a->started_s, b->started_s);
}

static void expect_found(const ticket *t)
{
    ticket found;
    muster_error err;
    require(ticket_find(t->id, &found, &err) == 0, "%s\n", err.message);
    expect_same(&found, t);
}

static void expect_unfound(const char *id, const char *why)
{
    ticket found;
    muster_error err;
    assert_int_equal(ticket_find(id, &found, &err), -1);
    assert_contains(err.message, why);
}

static void expect_unfiled(const char *why)
{
    muster_error err;
    assert_int_equal(ticket_file(&SAMPLE, &err), -1);
    assert_contains(err.message, why);
    assert_contains(err.message, "MUSTER_HOME");
}

static unsigned mode_of(const char *path)
{
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    return facts.st_mode & 0777;
}

TEST(a_line_reads_back_and_needs_no_quoting)
{
    text line = {0};
    ticket again;
    ticket_write(&SAMPLE, &line);
    assert_null(strpbrk(line.bytes, " ,'$\n\xff"));
    assert_int_equal(ticket_parse(line.bytes, &again, NULL), 0);
    expect_same(&again, &SAMPLE);
    text_clear(&line);
}

TEST(a_line_cut_anywhere_is_refused_without_showing_the_secret)
{
    text line = {0};
    ticket_write(&SAMPLE, &line);
    for (size_t n_bytes = line.n_bytes; n_bytes-- > 0;) {
        ticket again;
        muster_error err;
        line.bytes[n_bytes] = '\0';
        assert_int_equal(ticket_parse(line.bytes, &again, &err), -1);
        assert_null(strstr(err.message, SAMPLE.secret));
    }
    text_clear(&line);
}

TEST(a_fault_is_named)
{
    const char *cases[][2] = {
        {"muster2:a:h:1:0:s:::5:", "same version"},
        {"muster1:..%2Fa:h:1:0:s:::5:", "its id"},
        {"muster1:a:h%00:1:0:s:::5:", "its host"},
        {"muster1:a:h:65536:0:s:::5:", "its port"},
        {"muster1:a:h:1:0:s%4:::5:", "its secret"},
        {"muster1:a:h:1:0:s:::5:more", "its end"},
        {"muster1:a:h:1:0:s:::9999999999999999999:", "its time"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        ticket t;
        muster_error err;
        assert_int_equal(ticket_parse(cases[i][0], &t, &err), -1);
        assert_contains(err.message, cases[i][1]);
    }
}

TEST(a_filed_ticket_is_private_whatever_the_umask)
{
    mode_t before = umask(0);
    assert_int_equal(ticket_file(&SAMPLE, NULL), 0);
    umask(before);
    assert_int_equal(mode_of(".muster"), 0700);
    assert_int_equal(mode_of(".muster/runs"), 0700);
    assert_int_equal(mode_of(".muster/runs/job-1"), 0600);
    expect_found(&SAMPLE);
}

TEST(the_longest_ticket_is_filed_under_muster_home)
{
    ticket t = {.started_s = INT64_MIN};
    memset(t.id, 'a', sizeof t.id - 1);
    memset(t.host, ' ', sizeof t.host - 1);
    memset(t.secret, ' ', sizeof t.secret - 1);
    memset(t.slurm_job, ' ', sizeof t.slurm_job - 1);
    memset(t.command, ' ', sizeof t.command - 1);
    setenv("MUSTER_HOME", "not yet/made/", 1);
    assert_int_equal(ticket_file(&t, NULL), 0);
    assert_int_equal(mode_of("not yet/made/runs"), 0700);
    expect_found(&t);
}

TEST(a_job_withdraws_only_its_own_ticket)
{
    ticket successor = SAMPLE;
    successor.secret[0] = 'r';
    assert_int_equal(ticket_file(&SAMPLE, NULL), 0);
    assert_int_equal(ticket_file(&successor, NULL), 0);
    ticket_withdraw(&SAMPLE);
    expect_found(&successor);
    ticket_withdraw(&successor);
    expect_unfound(SAMPLE.id, "holds no job named job-1");
}

TEST(tickets_are_listed_in_order)
{
    word_list ids = {0};
    ticket_list(&ids);
    assert_int_equal(access(".muster", F_OK), -1);
    for (const char *id = "cab"; *id; id++)
        assert_int_equal(ticket_file(&(ticket){.id = {*id}}, NULL), 0);
    ticket_list(&ids);
    require(ids.count == 3, "%d ids\n", ids.count);
    for (int i = 0; i < 3; i++)
        assert_int_equal(ids.items[i][0], 'a' + i);
    words_clear(&ids);
}

TEST(a_folder_that_others_control_is_refused)
{
    assert_int_equal(ticket_file(&SAMPLE, NULL), 0);
    chmod(".muster/runs", 0770);
    expect_unfiled("can be written by other users");
    expect_unfound(SAMPLE.id, "can be written by other users");
    chmod(".muster/runs", 0755);
    expect_found(&SAMPLE);
    /* Only root can give it away. */
    if (chown(".muster/runs", geteuid() + 1, (gid_t)-1) == 0)
        expect_unfiled("belongs to another user");
}

TEST(a_home_that_cannot_be_used_is_explained)
{
    setenv("HOME", "/dev/null", 1);
    expect_unfiled("/dev/null/.muster/runs cannot be made");
    unsetenv("HOME");
    expect_unfiled("HOME is not set");
}

TEST(what_is_no_ticket_is_refused_without_waiting)
{
    assert_int_equal(ticket_file(&SAMPLE, NULL), 0);
    assert_int_equal(mkfifo(".muster/runs/pipe", 0600) | symlink("job-1", ".muster/runs/link"), 0);
    expect_unfound("pipe", "runs/pipe");
    expect_unfound("link", "runs/link cannot be read");
    expect_unfound("../runs/job-1", "a job's id is");
    expect_unfound("", "a job's id is");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_line_reads_back_and_needs_no_quoting, move_in, move_out),
        cmocka_unit_test_setup_teardown(a_line_cut_anywhere_is_refused_without_showing_the_secret,
                                        move_in, move_out),
        cmocka_unit_test_setup_teardown(a_fault_is_named, move_in, move_out),
        cmocka_unit_test_setup_teardown(a_filed_ticket_is_private_whatever_the_umask, move_in,
                                        move_out),
        cmocka_unit_test_setup_teardown(the_longest_ticket_is_filed_under_muster_home, move_in,
                                        move_out),
        cmocka_unit_test_setup_teardown(a_job_withdraws_only_its_own_ticket, move_in, move_out),
        cmocka_unit_test_setup_teardown(tickets_are_listed_in_order, move_in, move_out),
        cmocka_unit_test_setup_teardown(a_folder_that_others_control_is_refused, move_in, move_out),
        cmocka_unit_test_setup_teardown(a_home_that_cannot_be_used_is_explained, move_in, move_out),
        cmocka_unit_test_setup_teardown(what_is_no_ticket_is_refused_without_waiting, move_in,
                                        move_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
