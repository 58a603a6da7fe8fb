#include "trial.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/array.h"
#include "base/type.h"

enum {
    GUARD = 0xA5,
    GUARD_BYTES = 256
};

static uint64_t state;
static uint64_t digest;

/* SplitMix64's. */
static uint64_t scramble(uint64_t z)
{
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
}

void trial_seed(uint64_t seed)
{
    state = seed;
}

int64_t trial_below(int64_t bound)
{
    state += 0x9E3779B97F4A7C15U;
    return (int64_t)(scramble(state) % (uint64_t)bound);
}

double trial_between(double low, double high)
{
    return low + (high - low) * (double)trial_below(INT64_C(1) << 40) * 0x1p-40;
}

int64_t trial_length(void)
{
    return trial_below(200) ? trial_below(trial_below(2) ? 20 : 200) : 65000 + trial_below(70000);
}

bool trial_same(double a, double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

void trial_record(double value)
{
    uint64_t bits = 1;
    if (!isnan(value))
        memcpy(&bits, &value, sizeof bits);
    digest = scramble(digest + bits + 1);
}

uint64_t trial_digest(void)
{
    return digest;
}

guarded guarded_create(int64_t n_elems, muster_type type)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    guarded a = {.n_bytes = (size_t)(n_elems * type_bytes(type))};
    a.room_bytes = (size_t)round_up((int64_t)a.n_bytes + GUARD_BYTES, (int64_t)page);
    unsigned char *all =
        mmap(NULL, a.room_bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    expect(all != MAP_FAILED, "no memory");
    a.room = all + page;
    expect(mprotect(a.room, a.room_bytes, PROT_READ | PROT_WRITE) == 0, "no memory");
    memset(a.room, GUARD, a.room_bytes);
    size_t gap = trial_below(2) ? 0 : (size_t)(trial_below(64) * type_bytes(type));
    a.start = a.room + (trial_below(2) ? gap : a.room_bytes - a.n_bytes - gap);
    return a;
}

void guarded_close(guarded array)
{
    memset(array.start, GUARD, array.n_bytes);
    expect(array.room[0] == GUARD && !memcmp(array.room, array.room + 1, array.room_bytes - 1),
           "a guard byte changed around an array of %zu bytes", array.n_bytes);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    munmap(array.room - page, array.room_bytes + 2 * page);
}
