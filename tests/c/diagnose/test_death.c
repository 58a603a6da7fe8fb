/* Deaths that need another machine: GPUs, other processors, containers. Those that can be had here
 * are injected by tests/python/test_launcher_deaths.py. */
#include "estimate/machine.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/array.h"
#include "diagnose/death.h"

#define V3_FLAGS                                                                                   \
    "sse2 cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2 avx avx2 bmi1 bmi2 f16c fma abm movbe"
#define STACK                                                                                      \
    "Current thread 0x01 (most recent call first):\n"                                              \
    "  File \"/env/lib/python3.11/site-packages/torch/_ops.py\", line 9 in __call__\n"             \
    "  File \"train.py\", line 88 in main\n"
#define IN_MY_OP "frame 114c 4000 1 /image/my op.so\nsymbol 4c my_op_step\n"
#define IN_LIBC "frame 10 4000 1 /image/libc.so.6\nsymbol 2 abort\n"
#define ASSERT_REPORT(d, part) assert_contains(report(d), part)

static const char *report(death d)
{
    static char shown[8192];
    char trap_path[128];
    snprintf(trap_path, sizeof trap_path, "%s/trap-5", root);
    d.rank = 5;
    d.host = "nid2";
    d.pid = 100;
    d.exited = true;
    d.trap_path = trap_path;
    d.exception = d.exception ? d.exception : "";
    d.traceback = d.traceback ? d.traceback : "";
    finding f = {0};
    text lines = {0};
    death_explain(&d, root, &f);
    assert_int_equal(f.rank, 5);
    finding_render(&f, &lines);
    snprintf(shown, sizeof shown, "%s", text_view(&lines));
    text_clear(&lines);
    finding_clear(&f);
    return shown;
}

static const char *report_sigill(const char *model, const char *flags, const char *opcode)
{
    put("proc/cpuinfo", "model\t\t: 1\nmodel name\t: %s\nflags\t\t: " V3_FLAGS " %s\n", model,
        flags);
    put("trap-5.100", "signal 4\ncode 2\naddress 1\nopcode %s\n" IN_MY_OP STACK "\nend\n", opcode);
    return report((death){.wait_status = SIGILL});
}

TEST(an_illegal_instruction_names_the_set_that_this_processor_lacks)
{
    static const char VDPBF16PS[] = "62 f2 7e 48 52 c0";
    assert_contains(report_sigill("AMD EPYC 7763 64-Core Processor", "", VDPBF16PS),
                    "error[illegal-instruction]: rank 5 on nid2 ran an AVX-512 instruction; "
                    "its AMD EPYC 7763 has none\n"
                    "  in   /image/my op.so (my_op_step+0x4c)\n"
                    "  from train.py:88 in main\n"
                    "  fix  rebuild it on this kind of node, or with -march=x86-64-v3\n");
    const char *shown = report_sigill("Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz",
                                      "avx512f avx512bw avx512cd avx512dq avx512vl", VDPBF16PS);
    assert_contains(shown, "an AVX-512 BF16 instruction; its Intel Xeon Gold 6248 has none");
    assert_contains(shown, "-march=x86-64-v4");
    assert_contains(report_sigill("Xeon", "amx_tile", "c4 e2 7b 49 c0"), "arch_prctl");
    assert_contains(report_sigill("Xeon", "", "c5 fd fe c0"),
                    "AVX2 instruction, which its Xeon refused");
    assert_contains(report_sigill("Xeon", "", "6 90"), "code starts with 06 90\n");

    put("proc/cpuinfo", "processor\t: 0\nFeatures\t: fp asimd svebf16\n");
    put("trap-5.100", "signal 4\ncode 1\nmachine aarch64\naddress 1\nopcode 0 0 a0 4\n");
    ASSERT_REPORT((death){.wait_status = SIGILL}, "an SVE instruction; its processor has none\n"
                                                  "  fix  rebuild it on this kind of node\n");
}

TEST(under_a_container_the_record_has_another_pid_and_the_status_is_an_exit)
{
    death d = {.wait_status = W_EXITCODE(128 + SIGSEGV, 0)};
    put("trap-5.100", "%s", "");
    put("trap-51.7", "signal b\ncode 1\naddress 0\n");
    put("trap-5.8", "signal b\ncode 1\nforked 1\naddress 0\n");
    put("trap-5.9", "signal 6\ncode fffffffa\nsender 9\n");
    ASSERT_REPORT(d, "error: rank 5 on nid2 exited with status 139\n");
    put("trap-5.7", "signal b\ncode 1\naddress 8\n" IN_MY_OP);
    ASSERT_REPORT(d, "SIGSEGV: a null pointer (address 0x8)\n  in   /image/my op.so (my_op_step");
}

TEST(without_the_handler_the_python_line_remains)
{
    put("trap-5.100", "Fatal Python error: Segmentation fault\n\n" STACK
                      "\nThread 0x02 (most recent call first):\n  File \"b.py\", line 1 in b\n");
    ASSERT_REPORT((death){.wait_status = SIGSEGV},
                  "killed by SIGSEGV\n  from train.py:88 in main\n");
}

TEST(a_bus_error_in_shared_memory_means_that_it_is_full)
{
    death d = {.wait_status = SIGBUS};
    put("trap-5.100", "signal 7\ncode 2\naddress 1\ntarget 9000 0 0 /dev/shm/nccl-a (deleted)\n");
    ASSERT_REPORT(d, "error[shm-exhausted]");
    put("trap-5.100", "signal 7\ncode 2\naddress 1\ntarget 9000 10 0 /dev/shm/data\n");
    ASSERT_REPORT(d, "shorter than its mapping");
    put("trap-5.100", "signal 7\ncode 4\naddress 1\n");
    ASSERT_REPORT(d, "memory is faulty");
}

TEST(an_abort_is_explained_by_its_caller_and_its_last_words)
{
    death d = {.wait_status = SIGABRT};
    put("trap-5.100", "signal 6\ncode fffffffa\nsender 64\n" IN_LIBC
                      "frame 20 1 1 /opt/rocm/lib/libhsa-runtime64.so.1\n"
                      "Thread 0x01 (most recent call first):\n  File \"a.py\", line 3 in f\n");
    ASSERT_REPORT(d, "[gpu-memory-fault]: rank 5 on nid2 was aborted by ROCm, most likely");
    ASSERT_REPORT(d, "so.1 (at byte 0x20)\n  from a thread outside Python, during a.py:3 in f\n");
    d.last_words = "Memory access fault by GPU node-5 (Agent handle: 0x6) on address 0x1.\n";
    ASSERT_REPORT(d, "[gpu-memory-fault]: rank 5 on nid2 aborted on a GPU memory fault");
    ASSERT_REPORT(d, "--debug");
    d.is_debugged = true;
    assert_null(strstr(report(d), "--debug"));
    d.last_words = "HW Exception by GPU node-5 reason :GPU Hang\n";
    ASSERT_REPORT(d, "[native-crash]");

    put("trap-5.100", "signal 6\ncode fffffffa\nsender 64\n" IN_LIBC IN_MY_OP);
    d.last_words = "warning: CUDA out of memory, trying again\n";
    ASSERT_REPORT(d, "[native-crash]: rank 5 on nid2 aborted (SIGABRT)\n  in   /image/my op.so");
    d.last_words = "terminate called after throwing an instance of 'c10::DistBackendError'\n"
                   "  what():  [Rank 5] Watchdog caught collective operation timeout\nframe #0\n";
    ASSERT_REPORT(d, "[collective-timeout]");
    ASSERT_REPORT(d, "  said what():  [Rank 5] Watchdog caught collective operation timeout\n");
}

TEST(a_cause_is_found_in_what_a_rank_printed_last)
{
    death d = {.wait_status = W_EXITCODE(127, 0)};
    d.last_words =
        "a: error while loading shared libraries: b.so: cannot open shared object file\n";
    ASSERT_REPORT(d, "[missing-library]: rank 5 on nid2 exited with status 127\n  said a: error");
    d.wait_status = SIGABRT;
    ASSERT_REPORT(d, "[missing-library]: rank 5 on nid2 aborted");
    d.last_words = "CUDA out of memory\nstep 2, loss 1.5\n";
    ASSERT_REPORT(d, "[native-crash]");

    d.last_words = "UserWarning: The NVIDIA driver on your system is too old\n";
    d.exception = "KeyError: 1";
    ASSERT_REPORT(d, "[user-exception]");
    d.exception = "RuntimeError: No CUDA GPUs are available";
    ASSERT_REPORT(d, "[driver-too-old]");
    d.exception = "DistBackendError: NCCL error in: a.cpp:1, invalid usage";
    d.traceback = "Last error:\nDuplicate GPU detected : rank 1 and rank 0\n";
    ASSERT_REPORT(d, "[duplicate-gpu]");
}

TEST(an_exception_has_a_cause_only_if_it_is_clear)
{
    static const struct {
        const char *exception, *start;
        bool is_secondary;
    } CASES[] = {
        {"OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB.", "[gpu-oom]", false},
        {"OutOfMemoryError: HIP out of memory.", "[gpu-oom]", false},
        {"AcceleratorError: CUDA error: an illegal memory access was encountered",
         "[gpu-memory-fault]", false},
        {"RuntimeError: CUDA error: invalid device ordinal", "[invalid-device-ordinal]", false},
        {"RuntimeError: unable to write to file </torch_1_2_3>: No space left on device (28)",
         "[shm-exhausted]", false},
        {"OSError: [Errno 122] Disk quota exceeded: 'a'", "[disk-full]", false},
        {"MemoryError", "[host-oom]", false},
        {"DistNetworkError: The server socket has failed to listen on any local network address. "
         "port: 1, code: -98, name: EADDRINUSE, message: address already in use",
         "[port-in-use]", false},
        {"DistStoreError: Timed out after 61 seconds waiting for clients. 1/2 clients joined.",
         "[rendezvous-failed]", true},
        {"RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1000ms for "
         "recv operation to complete",
         "[collective-timeout]", true},
        {"RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer",
         "error: ", true},
        {"DistBackendError: NCCL error: remote process exited or there was a network error",
         "error: ", true},
        {"DistNetworkError: Failed to recv, got 0 bytes.", "error: ", true},
        {"ConnectionResetError: [Errno 104] Connection reset by peer", "[user-exception]", false},
        {"OSError: [Errno 98] Address already in use", "[user-exception]", false},
        {"TimeoutError: timed out", "[user-exception]", false},
        {"ValueError: the cache is out of memory", "[user-exception]", false},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(CASES); i++) {
        ASSERT_REPORT((death){.exception = CASES[i].exception}, CASES[i].start);
        require(death_is_secondary(CASES[i].exception) == CASES[i].is_secondary, "%s\n",
                CASES[i].exception);
    }
    death unclear = {.exception = "RuntimeError: basic_ios::clear: iostream error"};
    ASSERT_REPORT(unclear, "[user-exception]");
    unclear.traceback = "  File \"torch/serialization.py\", line 1314, in _save\n";
    ASSERT_REPORT(unclear, "[disk-full]");
    assert_string_equal(report((death){.exception = "E: \033[2J", .traceback = "Traceback\nE"}),
                        "Traceback\nE\nerror[user-exception]: rank 5 on nid2 raised E: \\x1b[2J\n");
}

TEST(a_lost_worker_is_put_down_to_memory_only_if_the_counters_allow)
{
    put("proc/vmstat", "oom_kill 3\n");
    oom_mark mark = oom_mark_now(root);
    death d = {.exception = "RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly",
               .traceback =
                   "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.\n"};
    ASSERT_REPORT(d, "[host-oom]");
    d.oom = &mark;
    ASSERT_REPORT(d, "[user-exception]");
    put("proc/vmstat", "oom_kill 4\n");
    ASSERT_REPORT(d, "[host-oom]");
    ASSERT_REPORT(((death){.wait_status = SIGKILL, .oom = &mark, .peak_bytes = 3 * GIB}),
                  "was killed, most likely by the OOM killer\n  peak 3.00 GiB in this rank\n");
    d.traceback = "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.\n";
    ASSERT_REPORT(d, "[shm-exhausted]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(an_illegal_instruction_names_the_set_that_this_processor_lacks),
        ON_A_NEW_ROOT(under_a_container_the_record_has_another_pid_and_the_status_is_an_exit),
        ON_A_NEW_ROOT(without_the_handler_the_python_line_remains),
        ON_A_NEW_ROOT(a_bus_error_in_shared_memory_means_that_it_is_full),
        ON_A_NEW_ROOT(an_abort_is_explained_by_its_caller_and_its_last_words),
        ON_A_NEW_ROOT(a_cause_is_found_in_what_a_rank_printed_last),
        ON_A_NEW_ROOT(an_exception_has_a_cause_only_if_it_is_clear),
        ON_A_NEW_ROOT(a_lost_worker_is_put_down_to_memory_only_if_the_counters_allow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
