#include "manager/launch/account.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

static bool parse_id(const char *text, unsigned *id)
{
    uint64_t number = 0;
    bool is_number = span_to_number(span_of(text), UINT32_MAX - 1, &number);

    *id = (unsigned)number;
    return is_number;
}

static bool find_group(const char *name, gid_t *gid, struct error *error)
{
    if (parse_id(name, gid))
        return true;
    const struct group *group = getgrnam(name);
    if (!group)
        return error_set(error, "--user: there is no group \"%s\"", name);
    *gid = group->gr_gid;
    return true;
}

static void use_passwd_entry(const struct passwd *user, struct account *account,
                             struct environment *environment)
{
    int count = NGROUPS_MAX;

    account->uid = user->pw_uid;
    account->gid = user->pw_gid;
    environment_set(environment, "HOME", user->pw_dir);
    environment_set(environment, "USER", user->pw_name);
    environment_set(environment, "LOGNAME", user->pw_name);
    account->groups = arena_new(environment->arena, (size_t)count * sizeof(gid_t));
    if (getgrouplist(user->pw_name, account->gid, account->groups, &count) >= 0)
        account->group_count = (size_t)count;
}

bool account_find(const char *name, struct environment *environment, const struct account **account,
                  struct error *error)
{
    static const char *const personal[] = {"XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME",
                                           "XDG_DATA_HOME", "XDG_STATE_HOME"};
    struct account *found = arena_new(environment->arena, sizeof(*found));
    const char *colon = strchrnul(name, ':');
    const char *user_name = arena_copy(environment->arena, name, (size_t)(colon - name));
    bool by_number = parse_id(user_name, &found->uid);
    const struct passwd *user = by_number ? getpwuid(found->uid) : getpwnam(user_name);

    if (!user && !by_number)
        return error_set(error, "--user: there is no user \"%s\"", user_name);
    found->gid = found->uid;
    if (user)
        use_passwd_entry(user, found, environment);
    if (*colon) {
        found->group_count = 0;
        if (!find_group(colon + 1, &found->gid, error))
            return false;
    }
    for (size_t i = 0; found->uid != geteuid() && i < COUNT(personal); i++)
        environment_remove(environment, personal[i]);
    *account = geteuid() == 0 ? found : NULL;
    return *account || (found->uid == geteuid() && (!*colon || found->gid == getegid())) ||
           error_set(error, "--user: only root can run a command as someone else");
}
