#include "place/hostname.h"

#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

const char *hostname_machine(const char *name)
{
    const char *at_sign = strrchr(name, '@');
    return at_sign ? at_sign + 1 : name;
}

int hostname_check(const origin *at, const char *name)
{
    const char *machine = hostname_machine(name);
    const char *colon = strchr(machine, ':');
    /* An IPv6 address has several colons, and may end in %INTERFACE. */
    bool is_ipv6 = colon != strrchr(machine, ':');
    const char *permitted = is_ipv6 ? NAME_CHARACTERS ":%" : NAME_CHARACTERS;
    if (name[0] == '-' || machine[0] == '-')
        return FAIL_AT(at, name, "is no host: a name cannot begin with a hyphen");
    if (colon && !is_ipv6)
        return FAIL_AT(at, name,
                       "is no host: a count is written HOST slots=N, and a port belongs in "
                       "~/.ssh/config");
    if (name[0] == '@' || !machine[0] || machine[strspn(machine, permitted)] ||
        name + strspn(name, NAME_CHARACTERS "@") < machine)
        return FAIL_AT(at, name,
                       "is no host: a name has only letters, digits, '.', '_' and '-', and may "
                       "follow USER@");
    if (strlen(name) > HOSTNAME_MAX_BYTES)
        return FAIL_AT(at, name, "is no host: it is over %d characters long", HOSTNAME_MAX_BYTES);
    return 0;
}
