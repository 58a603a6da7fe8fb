#include "estimate/machine.h"

#include "place/package.h"

static void put_in(const char *folder, const char *name)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    put(path, "\n");
}

static package find_in(const char *prefix)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, prefix);
    return package_find_under(path);
}

TEST(each_installer_s_layout_is_found)
{
    static const char *const LAYOUTS[][2] = {
        {"dist", "dist/python/muster"},
        {"my [env] *", "my [env] */lib/python3.12/site-packages/muster"},
        {"rhel", "rhel/lib64/python3.11/site-packages/muster"},
        {"debian", "debian/lib/python3/dist-packages/muster"},
        {"target", "target/muster"},
    };
    for (size_t i = 0; i < sizeof LAYOUTS / sizeof *LAYOUTS; i++) {
        put_in(LAYOUTS[i][1], "__init__.py");
        put_in(LAYOUTS[i][1], "native/libmuster.so");
        package found = find_in(LAYOUTS[i][0]);
        assert_contains(found.folder, LAYOUTS[i][1]);
        assert_int_equal(found.is_dist, i == 0);
    }
}

TEST(half_a_package_is_none)
{
    put_in("editable/lib/python3.12/site-packages/muster", "native/libmuster.so");
    put_in("checkout/python/muster", "__init__.py");
    assert_string_equal(find_in("editable").folder, "");
    assert_string_equal(find_in("checkout").folder, "");
    assert_false(find_in("checkout").is_dist);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_NEW_ROOT(each_installer_s_layout_is_found),
        ON_A_NEW_ROOT(half_a_package_is_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
